//! Stands in for the ssh or srun with which a traced job leaves this node. It becomes that command,
//! with vtop put before what it starts, and links a hub on each node to this run.

use std::ffi::{OsStr, OsString};
use std::hash::{BuildHasher, RandomState};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, anyhow};
use vtop_abi::program::launchers::{DAEMONS, is_srun};
use vtop_shared::client::Client;
use vtop_shared::socket;

use super::carrier::{self, Carrier};
use super::hub::{Founding, Parent};
use super::srun;
use crate::{collect, launch, report};

/// Calls nodes for the run.
pub struct Caller<'a> {
    socket: &'a Path,
    founding: Founding,
}

impl Caller<'_> {
    pub fn call(&self, carrier: &Carrier, node: &str) -> anyhow::Result<()> {
        self.call_on(self.link(node)?, carrier)
    }

    /// From now on the run expects the node, and says so if it does not come.
    fn link(&self, node: &str) -> anyhow::Result<UnixStream> {
        Ok(Client::connect(self.socket)?.into_link(node)?)
    }

    fn call_on(&self, link: UnixStream, carrier: &Carrier) -> anyhow::Result<()> {
        carrier.command(&["hub", &self.founding.word()?], link)?.spawn()?;
        Ok(())
    }
}

/// `socket` is the runtime's.
pub fn run(socket: &Path, path: &OsStr, command: Vec<OsString>) -> anyhow::Result<u8> {
    let changed = go_along(&socket::for_clients(socket), path, &command).inspect_err(|error| {
        report::say(format!("what {} starts is not traced: {error:#}", command[0].display()));
    });
    launch::replace_with(path, &changed.unwrap_or(command))
}

fn go_along(socket: &Path, path: &OsStr, command: &[OsString]) -> anyhow::Result<Vec<OsString>> {
    let key = format!("{:016x}", RandomState::new().hash_one(socket));
    let wrapper = carrier::wrapper(&key)?;
    let options = Client::connect(socket)?.options()?;
    let founding =
        Founding { key, options, command: Vec::new(), output: None, parent: Parent::Caller };
    let caller = Caller { socket, founding };
    if is_srun(path.as_bytes()) {
        let Some(changed) = srun::wrap(command, wrapper)? else { return Ok(command.into()) };
        let pid = std::process::id();
        collect::in_background(&[], || srun::call_nodes(path.as_ref(), pid, &caller))?;
        return Ok(changed);
    }
    let words = command.iter().map(|word| word.clone().into_string());
    let mut words: Vec<_> =
        words.collect::<Result<_, _>>().map_err(|it| anyhow!("{it:?} is no text"))?;
    let (word, at) = find_daemon(&words).context("its command is not understood")?;
    // For some shells, Open MPI begins with `( test ! -r ./.profile || ...`, in many words.
    let start = words[2..word].iter().position(|it| it.starts_with('(')).map_or(word, |at| at + 2);
    let mut agent = words[..start].to_vec();
    agent[0] = path.to_string_lossy().into();
    let link = caller.link(&words[start - 1])?;
    collect::in_background(&[link.as_raw_fd()], || caller.call_on(link, &Carrier::Shell(agent)))?;
    words[word].insert_str(at, &format!("{} ", shell_words::join(wrapper)));
    Ok(words.into_iter().map(Into::into).collect())
}

/// The word that holds the daemon's path, and where that begins in it.
fn find_daemon(words: &[String]) -> Option<(usize, usize)> {
    words.iter().enumerate().skip(2).find_map(|(index, word)| {
        let is_daemon = |token: &str| {
            let name = token.trim_end_matches('"').rsplit(['/', '"']).next();
            !token.contains('=') && DAEMONS.iter().any(|&(daemon, _)| name == Some(daemon))
        };
        let before = word.split([' ', ';']).take_while(|token| !is_daemon(token));
        let at: usize = before.map(|token| token.len() + 1).sum();
        (at < word.len()).then_some((index, at))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_daemon_is_found_behind_the_agents_words_and_the_shells() {
        let find = |line: &str| find_daemon(&line.split('|').map(String::from).collect::<Vec<_>>());
        assert_eq!(find("ssh|-x|n1|\"/usr/bin/hydra_pmi_proxy\"|--control-port"), Some((3, 0)));
        assert_eq!(find("ssh|n1| orted|-mca"), Some((2, 1)));
        assert_eq!(find("ssh|-p|22|n1|A=/prted ; /opt/prted --x"), Some((4, 11)));
        assert_eq!(find("ssh|n1|export A;/opt/prted --x"), Some((2, 9)));
        assert_eq!(find("ssh|n1|sorted"), None);
    }
}
