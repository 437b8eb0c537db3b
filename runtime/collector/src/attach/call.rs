//! The system call that a thread is in.

use std::fs;

use crate::arch::context::Context;
use crate::run::tasks::Task;

#[derive(Clone, Copy, PartialEq)]
pub struct Call {
    /// Negative for a thread that sleeps outside any, as in a page fault.
    pub number: i64,
    pub arguments: [u64; 6],
    pub stack: u64,
}

impl Call {
    /// Linux tells only of a thread that sleeps.
    pub fn of(task: Task) -> Option<Self> {
        let line = fs::read_to_string(path(task, "syscall")).ok()?;
        let mut words = line.split_whitespace();
        let number = words.next()?.parse().ok()?;
        let mut next = || words.next().and_then(|it| u64::from_str_radix(it.get(2..)?, 16).ok());
        let arguments = [(); 6].map(|()| next().unwrap_or(0));
        Some(Self { number, arguments, stack: next().unwrap_or(0) })
    }

    /// The one that a stop has ended.
    pub fn left_in(context: &Context) -> Option<Self> {
        let (number, arguments) = (context.system_call()?, context.arguments());
        Some(Self { number, arguments, stack: context.registers().stack })
    }

    /// The link to the file that its first argument stands for.
    pub fn file(&self, task: Task) -> String {
        path(task, &format!("fd/{}", self.arguments[0] as u32))
    }
}

pub fn path(Task { pid, tid }: Task, file: &str) -> String {
    format!("/proc/{pid}/task/{tid}/{file}")
}

/// The value on the line of `name` in a file of `/proc`.
pub fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let mut lines = text.lines().filter_map(|line| line.split_once(':'));
    Some(lines.find(|(key, _)| key.trim_end() == name)?.1.trim())
}
