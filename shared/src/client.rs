//! Finds the collector of a run and asks it things.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use interprocess::ConnectWaitMode;
use interprocess::local_socket::prelude::*;
use interprocess::local_socket::{ConnectOptions, GenericFilePath};

use crate::events::EventBlock;
use crate::filter::Filter;
use crate::profile::{Ending, Profile};
use crate::protocol::{Control, Request, Response, Update};
use crate::socket::{self, ROOT};
use crate::timeline::{Query, Window};
pub use crate::wire::Error;
use crate::wire::{self, MAX_REQUEST_BYTES, MAX_RESPONSE_BYTES};

/// How long a search waits for collectors that are stopped. It asks them all at once.
const SEARCH_PATIENCE: Duration = Duration::from_secs(3);
/// How long a collector may stay silent before a request fails.
const PATIENCE: Duration = Duration::from_secs(60);

/// After an error the connection is out of step and should be dropped.
#[derive(Debug)]
pub struct Client {
    stream: UnixStream,
    is_remote: bool,
}

/// Sends a request and takes apart the one kind of response that answers it.
macro_rules! ask {
    ($client:ident, $request:expr, $($answer:pat => $value:expr),+) => {
        match $client.request(&$request)? {
            $($answer => Ok($value),)+
            _ => Err(Error::Unexpected),
        }
    };
}

impl Client {
    pub fn connect(path: &Path) -> Result<Self, Error> {
        Self::connect_within(path, PATIENCE)
    }

    fn connect_within(path: &Path, patience: Duration) -> Result<Self, Error> {
        let options = ConnectOptions::new().wait_mode(ConnectWaitMode::Timeout(patience));
        let stream = (path.to_fs_name::<GenericFilePath>())
            .and_then(|name| options.name(name).connect_sync())
            .map_err(|cause| Error::Socket { path: path.into(), cause })?;
        let uid = socket::peer_uid(&stream)?;
        if !socket::may_talk(socket::own_uid(), uid) {
            return Err(Error::OtherUser { uid });
        }
        let mut client = Self { stream: socket::unwrap_stream(stream), is_remote: false };
        client.set_patience(patience)?;
        wire::write_greeting(&mut client.stream)?;
        wire::read_greeting(&mut client.stream)?;
        Ok(client)
    }

    /// For a stream that ssh carries to a collector. It waits for as long as the user needs to log in.
    pub fn remote(mut stream: UnixStream) -> Result<Self, Error> {
        wire::find_greeting(&mut stream)?;
        wire::write_greeting(&mut stream)?;
        let client = Self { stream, is_remote: true };
        client.set_patience(PATIENCE).map(|()| client)
    }

    pub fn is_remote(&self) -> bool {
        self.is_remote
    }

    /// For whoever carries this connection on.
    pub fn into_stream(self) -> Result<UnixStream, Error> {
        self.stream.set_read_timeout(None)?;
        self.stream.set_write_timeout(None)?;
        Ok(self.stream)
    }

    pub fn set_patience(&self, patience: Duration) -> Result<(), Error> {
        self.stream.set_read_timeout(Some(patience))?;
        Ok(self.stream.set_write_timeout(Some(patience))?)
    }

    /// Connects to the run that a process, or the `vtop` that launched it, belongs to.
    pub fn for_process(pid: u32) -> Result<Self, Error> {
        let owner = owner_of_process(pid);
        let found = search(directories_for(owner.unwrap_or(ROOT)), &Request::HasProcess(pid));
        found.or_explain(pid, owner, socket::own_uid())
    }

    /// Connects to the run that is writing a trace, if there is one that answers.
    pub fn for_trace(directory: &Path) -> Result<Option<Self>, Error> {
        let metadata = match fs::metadata(directory) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            metadata => metadata?,
        };
        let question = Request::HasTrace { device: metadata.dev(), inode: metadata.ino() };
        match search(directories_for(metadata.uid()), &question) {
            Search::Found(client) => Ok(Some(client)),
            Search::Failed { .. } | Search::Nobody => Ok(None),
        }
    }

    pub fn request(&mut self, request: &Request) -> Result<Response, Error> {
        wire::write_frame(&mut self.stream, request, MAX_REQUEST_BYTES)?;
        wire::read_frame(&mut self.stream, MAX_RESPONSE_BYTES)?.ok_or(Error::Closed)
    }

    pub fn update(&mut self) -> Result<Update, Error> {
        ask!(self, Request::Update, Response::Update(update) => update)
    }

    pub fn snapshot(&mut self) -> Result<Profile, Error> {
        ask!(self, Request::Snapshot, Response::Profile(profile) => profile)
    }

    pub fn whole_run(&mut self) -> Result<Profile, Error> {
        ask!(self, Request::WholeRun, Response::Profile(profile) => profile)
    }

    pub fn control(&mut self, control: Control) -> Result<(), Error> {
        ask!(self, Request::Control(control), Response::Yes => ())
    }

    /// Remarks on the new filter, or why the run has refused it.
    pub fn filter(&mut self, filter: Filter) -> Result<Result<Vec<String>, String>, Error> {
        ask!(self, Request::Filter(filter.into()), Response::Filtered(outcome) => outcome)
    }

    pub fn timeline(&mut self, query: &Query) -> Result<Window, Error> {
        ask!(self, Request::Timeline(query.clone()), Response::Timeline(window) => window)
    }

    /// See [`Request::Blocks`]. Also returns the number of events that were lost on the way.
    pub fn blocks(&mut self) -> Result<(Vec<EventBlock>, u64), Error> {
        ask!(self, Request::Blocks, Response::Blocks { blocks, lost_events } => (blocks, lost_events))
    }

    /// The program's output from `offset` on, and the offset of its first byte.
    pub fn output(&mut self, offset: u64) -> Result<(u64, Vec<u8>), Error> {
        ask!(self, Request::Output { offset }, Response::Output { offset, bytes } => (offset, bytes))
    }

    /// False if the collector does not hold the program's terminal.
    pub fn input(&mut self, bytes: &[u8]) -> Result<bool, Error> {
        for piece in bytes.chunks(MAX_REQUEST_BYTES as usize / 2) {
            if !self.agrees(&Request::Input(piece.into()))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// False if the collector does not hold the program's terminal.
    pub fn resize(&mut self, columns: u16, rows: u16) -> Result<bool, Error> {
        self.agrees(&Request::Resize { columns, rows })
    }

    pub fn program_ended(&mut self, ending: Ending, peak_bytes: Option<u64>) -> Result<(), Error> {
        ask!(self, Request::ProgramEnded(ending, peak_bytes), Response::Yes => ())
    }

    pub fn options(&mut self) -> Result<Vec<String>, Error> {
        ask!(self, Request::Options, Response::Options(options) => options)
    }

    /// The stream on which a collector on `node` can join this one's job.
    pub fn into_link(mut self, node: &str) -> Result<UnixStream, Error> {
        match self.agrees(&Request::Link { node: node.into() })? {
            true => self.into_stream(),
            false => Err(Error::Closed),
        }
    }

    /// For a request that is answered by `Yes` or `No`.
    pub fn agrees(&mut self, request: &Request) -> Result<bool, Error> {
        ask!(self, request, Response::Yes => true, Response::No => false)
    }
}

fn owner_of_process(pid: u32) -> Option<u32> {
    Some(fs::metadata(format!("/proc/{pid}")).ok()?.uid())
}

/// Where this user may find a run that serves something of `owner`'s.
fn directories_for(owner: u32) -> impl Iterator<Item = PathBuf> {
    let own = socket::own_uid();
    let other = (owner != own && socket::may_talk(own, owner)).then_some(owner);
    [own].into_iter().chain(other).flat_map(socket::directories_of)
}

#[derive(Debug)]
enum Search {
    Found(Client),
    /// Nobody said yes, but this collector could not be asked.
    Failed {
        collector: u32,
        cause: Error,
    },
    Nobody,
}

impl Search {
    /// `owner` is that of the process, if it exists.
    fn or_explain(self, pid: u32, owner: Option<u32>, own_uid: u32) -> Result<Client, Error> {
        match (self, owner) {
            (Self::Found(client), _) => Ok(client),
            (_, None) => Err(Error::NoProcess { pid }),
            (_, Some(uid)) if !socket::may_talk(own_uid, uid) => {
                Err(Error::OthersProcess { pid, uid })
            }
            (Self::Failed { collector, cause }, _) => {
                Err(Error::Unreachable { pid, collector, cause: cause.into() })
            }
            (Self::Nobody, _) => Err(Error::NoRuntime { pid }),
        }
    }
}

/// Asks every collector at once, and returns as soon as one says yes.
fn search(directories: impl Iterator<Item = PathBuf>, question: &Request) -> Search {
    let (sender, answers) = std::sync::mpsc::channel();
    for path in directories.flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path()) {
        let Some(collector) = socket::collector_of(&path) else { continue };
        let (sender, question) = (sender.clone(), question.clone());
        std::thread::spawn(move || sender.send(ask_collector(&path, collector, &question)).is_ok());
    }
    drop(sender);
    let mut outcome = Search::Nobody;
    for answer in answers {
        match answer {
            Search::Found(_) => return answer,
            Search::Failed { .. } => outcome = answer,
            Search::Nobody => {}
        }
    }
    outcome
}

fn ask_collector(path: &Path, collector: u32, question: &Request) -> Search {
    let answer = Client::connect_within(path, SEARCH_PATIENCE).and_then(|mut client| {
        let agrees = client.agrees(question)?;
        client.set_patience(PATIENCE)?;
        Ok(agrees.then_some(client))
    });
    match answer {
        Ok(Some(client)) => Search::Found(client),
        Ok(None) | Err(Error::Closed) => Search::Nobody,
        Err(Error::Socket { cause, .. })
            if matches!(cause.kind(), ErrorKind::ConnectionRefused | ErrorKind::NotFound) =>
        {
            // A collector that lives also refuses, between `bind` and `listen`.
            if owner_of_process(collector).is_none() {
                let _ = [path, &socket::for_runtime(path)].map(fs::remove_file);
            }
            Search::Nobody
        }
        Err(cause) => Search::Failed { collector, cause },
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use super::*;
    use crate::socket::Listener;

    /// Serves a run of one process, with a terminal that echoes.
    fn serve(directory: &Path, pid: u32) -> PathBuf {
        let listener = Listener::bind_in(directory).unwrap();
        let path = listener.path().into();
        std::thread::spawn(move || {
            while let Ok(mut connection) = listener.accept() {
                std::thread::spawn(move || {
                    let mut typed = Vec::new();
                    while let Ok(Some(request)) = connection.receive() {
                        let response = match request {
                            Request::HasProcess(asked) if asked == pid => Response::Yes,
                            Request::Input(bytes) => {
                                typed.extend(bytes);
                                Response::Yes
                            }
                            Request::Output { offset } => {
                                Response::Output { offset, bytes: typed.clone() }
                            }
                            _ => Response::No,
                        };
                        connection.send(&response).unwrap();
                    }
                });
            }
        });
        path
    }

    fn find(directory: &Path, pid: u32) -> Search {
        search([directory.into()].into_iter(), &Request::HasProcess(pid))
    }

    #[test]
    fn a_silent_client_holds_up_nobody() {
        let directory = tempfile::tempdir().unwrap();
        let path = serve(directory.path(), 7);
        let _silent = UnixStream::connect(&path).unwrap();
        let mut client = Client::connect(&path).unwrap();
        let paste = vec![b'x'; 2 * MAX_REQUEST_BYTES as usize];
        assert!(client.input(&paste).unwrap());
        assert!(client.output(5).unwrap() == (5, paste));
        assert!(!client.resize(80, 24).unwrap());
        assert!(matches!(client.snapshot(), Err(Error::Unexpected)));
    }

    #[test]
    fn a_search_gets_past_other_runs_and_a_stopped_collector() {
        let directory = tempfile::tempdir().unwrap();
        serve(directory.path(), 7);
        serve(directory.path(), 8);
        let _stopped = Listener::bind_in(directory.path()).unwrap();
        let Search::Found(mut client) = find(directory.path(), 8) else { panic!("run 8 is there") };
        assert!(client.agrees(&Request::HasProcess(8)).unwrap());
        assert!(matches!(find(directory.path(), 9), Search::Failed { cause: Error::Silent, .. }));
    }

    #[test]
    fn only_the_sockets_of_dead_collectors_are_removed() {
        let directory = tempfile::tempdir().unwrap();
        let starting = format!("{}-a.sock", std::process::id());
        let paths = ["999999999-a.sock", "999999999-a.runtime", &starting]
            .map(|name| directory.path().join(name));
        paths.iter().for_each(|path| drop(UnixListener::bind(path).unwrap()));
        assert!(matches!(find(directory.path(), 7), Search::Nobody));
        assert_eq!(paths.map(|path| path.exists()), [false, false, true]);
    }

    #[test]
    fn each_reason_for_finding_no_run_has_its_own_error() {
        let error = |owner| Search::Nobody.or_explain(7, owner, 1000).unwrap_err().to_string();
        assert_eq!(error(None), "there is no process 7");
        assert!(error(Some(1001)).starts_with("process 7 belongs to user 1001"));
        assert!(error(Some(1000)).starts_with("process 7 is not being traced"));
    }
}
