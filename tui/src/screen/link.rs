//! The thread that talks to the collector or reads the trace, so that no key waits for either.

use std::collections::BTreeMap;
use std::io::{self, Read, Seek, SeekFrom};
use std::sync::mpsc::{self, Sender};

use procfs::WithCurrentSystemInfo;
use ratatui::layout::Size;
use vtop_shared::client::Client;
use vtop_shared::profile::{self, Notice, Scope};
use vtop_shared::protocol::{Control, Update};
use vtop_shared::timeline::{Query, Window};
use vtop_shared::trace::{OUTPUT_FILE, Trace};

use super::Source;
use super::excerpt::{Excerpt, open_plain};
use super::history::History;
use super::inbox::Message;

/// Enough of a replay's output to fill the scrollback.
const OUTPUT_BYTES: u64 = 256 << 10;

#[derive(Debug, PartialEq)]
pub enum Question {
    /// What is new, and how much memory these processes hold.
    Update(Vec<u32>),
    Control(Control),
    Timeline(Query),
    /// Only of a trace.
    History(Scope),
    Output {
        offset: u64,
    },
    Input(Vec<u8>),
    Resize(Size),
    Excerpt(profile::Source),
}

pub enum Answer {
    /// `None` if nothing has changed.
    Update(Option<Box<Update>>, ResidentBytes),
    Controlled(Control),
    Timeline(Query, Window),
    History(History),
    Output {
        offset: u64,
        bytes: Vec<u8>,
    },
    Excerpt(profile::Source, Result<Excerpt, String>),
    /// Why no more answers will come.
    Lost(String),
}

/// By pid.
pub type ResidentBytes = BTreeMap<u32, u64>;

pub fn start(mut source: Source, inbox: Sender<Message>) -> Sender<Question> {
    let (sender, questions) = mpsc::channel();
    std::thread::spawn(move || {
        let mut is_first = true;
        for question in questions {
            let answer = match &mut source {
                Source::Launched { client, .. } | Source::Attached { client } => {
                    ask_collector(client, question)
                }
                Source::Replay { trace } => ask_trace(trace, question, &mut is_first),
            };
            match answer {
                Ok(None) => {}
                Ok(Some(answer)) => drop(inbox.send(Message::Answer(answer))),
                Err(error) => {
                    drop(inbox.send(Message::Answer(Answer::Lost(format!("{error:#}")))));
                    return;
                }
            }
        }
    });
    sender
}

fn ask_collector(client: &mut Client, question: Question) -> anyhow::Result<Option<Answer>> {
    Ok(match question {
        Question::Update(pids) => {
            let pids = if client.is_remote() { Vec::new() } else { pids };
            Some(Answer::Update(Some(client.update()?.into()), resident_bytes(&pids)))
        }
        Question::Control(control) => {
            client.control(control)?;
            Some(Answer::Controlled(control))
        }
        Question::Timeline(query) => {
            let window = client.timeline(&query)?;
            Some(Answer::Timeline(query, window))
        }
        Question::Output { offset } => {
            let (offset, bytes) = client.output(offset)?;
            Some(Answer::Output { offset, bytes })
        }
        Question::History(_) => None,
        Question::Input(bytes) => client.input(&bytes).map(|_| None)?,
        Question::Resize(size) => client.resize(size.width, size.height).map(|_| None)?,
        Question::Excerpt(source) => Some(excerpt(source)),
    })
}

/// A trace has no program to control, and the screen does not ask it to.
fn ask_trace(
    trace: &mut Trace,
    question: Question,
    is_first_update: &mut bool,
) -> anyhow::Result<Option<Answer>> {
    Ok(match question {
        Question::Update(_) => {
            let is_news = trace.refresh()? | std::mem::take(is_first_update);
            let update = is_news.then(|| {
                let mut profile = trace.profile().clone();
                profile
                    .notices
                    .extend(trace.damage().iter().map(|damage| Notice(damage.to_string())));
                Update::Replace(profile).into()
            });
            Some(Answer::Update(update, ResidentBytes::new()))
        }
        Question::Timeline(query) => {
            let window = trace.timeline(&query);
            Some(Answer::Timeline(query, window))
        }
        Question::History(scope) => Some(Answer::History(History::of(trace, scope))),
        Question::Output { offset } => {
            let (offset, bytes) = stored_output(trace, offset).unwrap_or((offset, Vec::new()));
            Some(Answer::Output { offset, bytes })
        }
        Question::Excerpt(source) => Some(excerpt(source)),
        _ => None,
    })
}

/// The end of what the program wrote from `offset` on, and where that begins.
fn stored_output(trace: &Trace, offset: u64) -> io::Result<(u64, Vec<u8>)> {
    let (mut file, mut bytes) = (open_plain(&trace.path().join(OUTPUT_FILE))?, Vec::new());
    let length = file.metadata()?.len();
    // A file that is full gives way to a new one.
    let offset = if offset > length { 0 } else { offset }.max(length.saturating_sub(OUTPUT_BYTES));
    file.seek(SeekFrom::Start(offset))?;
    file.take(OUTPUT_BYTES).read_to_end(&mut bytes)?;
    Ok((offset, bytes))
}

pub fn excerpt(source: profile::Source) -> Answer {
    let excerpt =
        Excerpt::read(&source).map_err(|why| format!("Cannot read {}: {why}.", source.file));
    Answer::Excerpt(source, excerpt)
}

fn resident_bytes(pids: &[u32]) -> ResidentBytes {
    let of = |pid: u32| {
        let stat = procfs::process::Process::new(pid.try_into().ok()?).ok()?.stat().ok()?;
        Some((pid, stat.rss_bytes().get()))
    };
    pids.iter().copied().filter_map(of).collect()
}
