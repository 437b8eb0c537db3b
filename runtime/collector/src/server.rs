//! Serves the screen and `vtop ctl`, each on a thread of its own, so a slow one holds up nothing.

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use vtop_shared::profile::Notice;
use vtop_shared::protocol::{Request, Response};
use vtop_shared::socket::{Connection, Listener};

use crate::clock::Origin;
use crate::inbox::{ClientId, Letter, Question, Sender};
use crate::job::{self, Hub};
use crate::terminal::Terminal;
use crate::writer::Writer;

pub struct Server(Arc<Listener>);

/// What answers for this collector's own run.
pub struct Sources {
    pub run: Sender,
    pub writer: Writer,
    pub terminal: Option<Terminal>,
    pub origin: Origin,
}

impl Server {
    pub fn open(listener: Listener, hub: Arc<Hub>) -> anyhow::Result<Self> {
        let server = Self(Arc::new(listener));
        let listener = Arc::clone(&server.0);
        thread::Builder::new().spawn(move || accept(&listener, &hub))?;
        Ok(server)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.0.remove_file();
    }
}

fn accept(listener: &Listener, hub: &Arc<Hub>) {
    loop {
        let hub = Arc::clone(hub);
        let serve = |connection| thread::Builder::new().spawn(move || serve(&hub, connection));
        if !listener.accept().is_ok_and(|connection| serve(connection).is_ok()) {
            // Out of descriptors or threads, until some process ends.
            thread::sleep(Duration::from_millis(10));
        }
    }
}

fn serve(hub: &Arc<Hub>, mut connection: Connection) {
    // Other collectors of the job know it by the same number.
    let client = job::random();
    hub.join(client);
    while let Ok(Some(request)) = connection.receive() {
        if let Request::Link { node } = request {
            hub.adopt(client, connection, &node);
            break;
        } else if hub.answer(client, request).is_none_or(|it| connection.send(&it).is_err()) {
            break;
        }
    }
    hub.leave(client);
}

impl Sources {
    pub fn join(&self, client: ClientId) {
        self.run.post(Letter::Joined(client));
    }

    pub fn leave(&self, client: ClientId) {
        self.writer.taps.close(client);
        self.run.post_and_wake(Letter::Left(client));
    }

    pub fn tell(&self, notice: Notice) {
        self.run.post(Letter::Notice(notice));
    }

    pub fn tell_at_end(&self, client: ClientId, notice: Option<Notice>) {
        self.run.post(Letter::NoticeAtEnd(client, notice));
    }

    pub fn is_finished(&self) -> bool {
        self.writer.is_finished()
    }

    pub fn set_budget(&self, bytes: u64) {
        self.writer.set_budget(bytes);
    }

    pub fn answer(&self, client: ClientId, request: Request) -> Option<Response> {
        Some(match (request, &self.terminal) {
            (Request::Timeline(query), _) => Response::Timeline(self.writer.timeline(query)),
            (Request::Blocks, _) => {
                let (blocks, lost_events) = self.writer.taps.take(client);
                Response::Blocks { blocks, lost_events }
            }
            (Request::Output { offset }, Some(terminal)) => {
                let (offset, bytes) = terminal.output(offset);
                Response::Output { offset, bytes }
            }
            (Request::Output { offset }, None) => Response::Output { offset, bytes: Vec::new() },
            (Request::Input(keys), Some(terminal)) => {
                terminal.input(keys);
                Response::Yes
            }
            (Request::Resize { columns, rows }, Some(terminal)) => {
                terminal.resize(columns, rows);
                Response::Yes
            }
            (Request::Input(_) | Request::Resize { .. }, None) => Response::No,
            (request, _) => {
                let (answer, answered) = mpsc::channel();
                self.run.post_and_wake(Letter::Question(Question { client, request, answer }));
                answered.recv().ok()?
            }
        })
    }
}
