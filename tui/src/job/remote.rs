//! A process on another host, reached over ssh.

use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::str::FromStr;

use anyhow::{Context, bail};
use vtop_shared::client::{Client, Error};
use vtop_shared::wire;

use super::carrier::{self, Carrier};

/// A shell's status for a command that it cannot find.
const NOT_FOUND: i32 = 127;

/// `PID` or `HOST:PID`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub host: Option<String>,
    pub pid: u32,
}

impl FromStr for Target {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (host, pid) =
            text.rsplit_once(':').map_or((None, text), |(host, pid)| (Some(host), pid));
        let pid =
            pid.parse().ok().filter(|_| host != Some("")).ok_or("expected PID or HOST:PID")?;
        Ok(Self { host: host.map(|host| host.replace(['[', ']'], "")), pid })
    }
}

impl Target {
    /// To the run that it belongs to.
    pub fn connect(&self) -> anyhow::Result<Client> {
        let Some(host) = &self.host else { return Ok(Client::for_process(self.pid)?) };
        let (ours, theirs) = UnixStream::pair()?;
        let mut command =
            Carrier::ssh(&[], host)?.command(&["relay", &self.pid.to_string()], theirs)?;
        let ssh = command.stderr(Stdio::piped()).spawn().context("cannot start ssh")?;
        drop(command);
        match Client::remote(ours) {
            Err(Error::Closed) => {
                let ended = ssh.wait_with_output()?;
                let said = String::from_utf8_lossy(&ended.stderr);
                match (ended.status.code(), said.lines().next_back()) {
                    (Some(NOT_FOUND), _) => {
                        bail!("{host} has no vtop, at this one's path or in PATH")
                    }
                    (_, Some(why)) => bail!("{host}: {}", why.trim_start_matches("vtop: ")),
                    (_, None) => bail!("{host} closed the connection"),
                }
            }
            connected => {
                // It ends with the connection, and what it says meanwhile would spoil the screen.
                std::thread::spawn(|| ssh.wait_with_output());
                connected.with_context(|| host.clone())
            }
        }
    }
}

pub fn relay(pid: u32) -> anyhow::Result<()> {
    let stream = Client::for_process(pid)?.into_stream()?;
    let [mut input, mut output] = carrier::own_streams()?.map(std::fs::File::from);
    wire::write_greeting(&mut output)?;
    wire::read_greeting(&mut input)?;
    Ok(carrier::pump(stream)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_may_have_a_user_or_colons() {
        let parts = |text: &str| text.parse().ok().map(|Target { host, pid }| (host, pid));
        assert_eq!(parts("7"), Some((None, 7)));
        assert_eq!(parts("me@[fd00::2]:7"), Some((Some("me@fd00::2".into()), 7)));
        assert_eq!([parts(":7"), parts("node"), parts("node:")], [None, None, None]);
    }
}
