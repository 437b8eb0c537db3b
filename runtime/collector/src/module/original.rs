//! A module's own file, for what is read from it only on demand: code and source lines.
//!
//! The lines that a run has looked up go into the cache. The next run asks for much the same, and so
//! seldom has to open the debug data at all.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use vtop_shared::profile::Source;
use xxhash_rust::xxh3::xxh3_64;

use super::cache::Cache;
use super::elf::Segment;
use super::identity::Version;
use super::lines::{self, Lines};

pub struct Original {
    pub file: Arc<File>,
    pub path: PathBuf,
    /// The build-id, or a hash of the content.
    pub identity: Vec<u8>,
    pub version: Version,
    pub segments: Vec<Segment>,
    pub cache: Option<Arc<Cache>>,
    pub debug: OnceLock<Option<DebugData>>,
}

pub struct DebugData {
    file: Arc<File>,
    /// That of the answers in the cache.
    key: u128,
    answers: Mutex<Answers>,
    lines: OnceLock<Option<Mutex<Lines>>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Question {
    Instruction(u64),
    Function(u64),
    /// By a hash of its instructions' addresses.
    Loop(u64),
}

/// With the number of the last line, for a loop.
type Answer = Option<(Source, u32)>;

struct Answers {
    known: FxHashMap<Question, Answer>,
    has_news: bool,
}

impl DebugData {
    fn answers(&self) -> MutexGuard<'_, Answers> {
        self.answers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Original {
    /// What `read` returns, unless the file has been written to since it was loaded.
    fn if_unchanged<T>(&self, read: impl FnOnce() -> Option<T>) -> Option<T> {
        read().filter(|_| Version::of(&self.file).is_ok_and(|now| now == self.version))
    }

    pub fn code(&self, range: Range<u64>) -> Option<Vec<u8>> {
        let offset = self.segments.iter().find_map(|segment| segment.file_offset_of(&range))?;
        let mut code = vec![0; (range.end - range.start) as usize];
        self.if_unchanged(|| self.file.read_exact_at(&mut code, offset).ok()).map(|()| code)
    }

    /// The content of each segment.
    pub fn contents(&self) -> Option<Vec<Vec<u8>>> {
        self.segments.iter().map(|segment| self.code(segment.range.clone())).collect()
    }

    /// False once a question has found no debug data.
    pub fn may_have_lines(&self) -> bool {
        self.debug.get().is_none_or(Option::is_some)
    }

    pub fn source_at(&self, address: u64) -> Option<Source> {
        let look_up = |lines: &Lines| lines.source_at(address).zip(Some(0));
        Some(self.ask(Question::Instruction(address), look_up)?.0)
    }

    pub fn source_of_function(&self, address: u64) -> Option<Source> {
        let look_up = |lines: &Lines| lines.source_of_function(address).zip(Some(0));
        Some(self.ask(Question::Function(address), look_up)?.0)
    }

    pub fn source_of_loop(&self, instructions: &[u64]) -> Answer {
        let question = Question::Loop(xxh3_64(bytemuck::cast_slice(instructions)));
        self.ask(question, |lines| lines.source_of_loop(instructions))
    }

    fn ask(&self, question: Question, look_up: impl FnOnce(&Lines) -> Answer) -> Answer {
        let debug = self.debug.get_or_init(|| self.if_unchanged(|| self.find_debug_data()));
        let debug = debug.as_ref()?;
        if let Some(answer) = debug.answers().known.get(&question) {
            return answer.clone();
        }
        let lines = debug.lines.get_or_init(|| Lines::read(&debug.file).map(Mutex::new));
        let lines = lines.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner);
        let answer = self.if_unchanged(|| Some(look_up(&lines)))?;
        let mut answers = debug.answers();
        answers.known.insert(question, answer.clone());
        answers.has_news = true;
        answer
    }

    fn find_debug_data(&self) -> Option<DebugData> {
        let file = lines::find_file(&self.file, &self.path)?;
        let key = Cache::key(("lines", &self.identity, self.version, Version::of(&file).ok()?));
        let kept = self.cache.as_ref().and_then(|cache| cache.get(key));
        let known = kept.and_then(|it| postcard::from_bytes(&it.get(0)).ok()).unwrap_or_default();
        let answers = Mutex::new(Answers { known, has_news: false });
        Some(DebugData { file, key, answers, lines: OnceLock::new() })
    }

    /// Puts the lines that have been looked up into the cache.
    pub fn keep_lines(&self) -> Option<()> {
        let (cache, debug) = self.cache.as_ref().zip(self.debug.get()?.as_ref())?;
        let mut answers = debug.answers();
        std::mem::take(&mut answers.has_news).then_some(())?;
        cache.put(debug.key, &[&postcard::to_stdvec(&answers.known).ok()?]).ok()
    }
}
