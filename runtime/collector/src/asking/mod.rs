//! Answers what a program asks through the user API, and what its runtime asks about plugins.

mod figures;
mod plugins;

use std::sync::{Arc, mpsc};

use bytemuck::{Contiguous, Zeroable};
use vtop_abi::user::{ANSWER_BYTES, Answer, Code, Verb};
use vtop_shared::profile::{Notice, Profile};
use vtop_shared::protocol::{Control, Request, Response};
use vtop_shared::settings::Settings;

use self::plugins::Plugins;
use crate::files::Files;
use crate::inbox::{ClientId, Letter, Question, Sender};

/// It asks nothing that the run would have to remember it for.
const CLIENT: ClientId = ClientId::MAX;

pub struct Adviser {
    pub plugins: Plugins,
    files: Arc<Files>,
    run: Sender,
}

impl Adviser {
    pub fn new(settings: &Settings, files: Arc<Files>, run: Sender) -> Self {
        Self { plugins: Plugins::new(&settings.plugins), files, run }
    }

    pub fn answer(&self, pid: i32, verb: u64, detail: u64, text: &[u8]) -> Answer {
        let answer = Verb::from_integer(verb).and_then(|verb| self.agree(pid, verb, detail, text));
        answer.map_or(Answer::zeroed(), |answer| Answer { is_yes: 1, ..answer })
    }

    fn agree(&self, pid: i32, verb: Verb, detail: u64, bytes: &[u8]) -> Option<Answer> {
        let text = String::from_utf8_lossy(bytes);
        let control = |control| self.ask(Request::Control(control)).map(drop);
        match verb {
            Verb::Pause => control(Control::Pause)?,
            Verb::Resume => control(Control::Resume)?,
            Verb::Reset if text.is_empty() => control(Control::Reset)?,
            Verb::Reset => {
                let Profile { regions, counters, .. } = self.snapshot()?;
                let regions = regions.into_iter().filter(|(_, region)| region.name == text);
                regions.map(|(id, _)| Control::ResetRegion(id)).try_for_each(control)?;
                let counters = counters.definitions.into_iter().filter(|(_, it)| it.name == text);
                counters.for_each(|(id, _)| self.run.post(Letter::ResetCounter(id)));
            }
            Verb::Flush => drop(self.ask(Request::WholeRun)?),
            Verb::Read => return figures::of_name(&self.snapshot()?, pid, &text),
            Verb::ReadIdle => return figures::of_idle_time(&self.snapshot()?, pid),
            Verb::Describe => return Some(with_text(&figures::describe(&self.snapshot()?, pid)?)),
            Verb::NameFunction => {
                return self.name_function(bytemuck::try_pod_read_unaligned(bytes).ok()?);
            }
            Verb::Plugins => return self.plugins.admit(pid).map(with_text),
            Verb::Elect => self.plugins.elect(pid, &text, detail != 0).then_some(())?,
            Verb::Tell => self.run.post(Letter::Notice(Notice(text.into()))),
        }
        Some(Answer::zeroed())
    }

    fn ask(&self, request: Request) -> Option<Response> {
        let (answer, answered) = mpsc::channel();
        self.run.post_and_wake(Letter::Question(Question { client: CLIENT, request, answer }));
        answered.recv().ok()
    }

    fn snapshot(&self) -> Option<Profile> {
        let Response::Profile(profile) = self.ask(Request::Snapshot)? else { return None };
        Some(profile)
    }

    /// A region takes in the clones and the cold pieces of its function.
    fn name_function(&self, [function, unless_in]: [Code; 2]) -> Option<Answer> {
        let region_at = |code: Code| {
            let module = Arc::clone(&self.files.get(code.module)?.module);
            Some(module.region(module.region_at(code.address.into())?))
        };
        let name = region_at(function)?.name;
        let host = Some(unless_in).filter(|code| code.address != 0).and_then(region_at);
        // By name, as an inline function may have a copy in each module.
        host.is_none_or(|host| host.name != name).then(|| with_text(&name))
    }
}

fn with_text(text: &str) -> Answer {
    let mut answer = Answer::zeroed();
    let length = text.len().min(ANSWER_BYTES - 1);
    answer.text[..length].copy_from_slice(&text.as_bytes()[..length]);
    answer
}
