//! Records a stretch of a run that goes on, into a trace of its own.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::bail;
use vtop_shared::client::Client;
use vtop_shared::profile::Profile;
use vtop_shared::protocol::{Control, Update};
use vtop_shared::settings::Settings;
use vtop_shared::trace::{self, Store};

use super::Limit;
use crate::{report, text};

pub fn record(
    mut client: Client,
    pid: u32,
    duration: Option<Duration>,
    settings: &Settings,
) -> anyhow::Result<()> {
    let mut profile = news(&mut client)?;
    let Some(run) = profile.run.take().filter(|run| !run.finished) else {
        bail!("the run of process {pid} is over")
    };
    let name = || PathBuf::from(format!("vtop-{}-{pid}", text::program_name(&run.command)));
    let directory =
        (!settings.no_trace).then(|| settings.output.clone().unwrap_or_else(|| unused(&name())));
    directory.as_deref().map(trace::create_directory).transpose()?;
    let host = profile.processes.keys().next().map(|image| image.host).unwrap_or_default();
    let mut store = Store::new(directory.as_deref(), host, Some(settings.budget))?;

    let limit = Limit::begin(duration)?;
    let was_paused = run.paused;
    if was_paused {
        client.control(Control::Resume)?;
    }
    profile.run = Some(run);
    client.blocks()?;
    profile.merge(&news(&mut client)?);
    profile.reset();
    let trace_directory = directory.map(|path| path.to_string_lossy().into_owned());
    let point_here = |profile: &mut Profile| {
        profile.run.iter_mut().for_each(|run| run.trace_directory.clone_from(&trace_directory));
    };
    point_here(&mut profile);
    store.add_summary(&profile);

    loop {
        let is_last = !limit.wait();
        let mut later = news(&mut client)?;
        point_here(&mut later);
        let (blocks, lost_events) = client.blocks()?;
        later.lost_events += lost_events;
        let within = blocks.into_iter().filter(|block| {
            block.span.end_ns > profile.span.start_ns
                && !(is_last && block.span.end_ns > later.span.end_ns)
        });
        within.for_each(|block| store.add_block(block));
        store.add_summary(&later);
        profile.merge(&later);
        if is_last || later.run.is_some_and(|run| run.finished) {
            break;
        }
    }
    store.finish();
    if was_paused {
        client.control(Control::Pause)?;
    }
    report::print_summary(&profile);
    store.take_failure().map_or(Ok(()), |failure| bail!(failure.notice.0))
}

/// What has happened since the last call, up to now.
fn news(client: &mut Client) -> anyhow::Result<Profile> {
    // An update ends at the latest summary, and a snapshot makes one.
    client.snapshot()?;
    let (Update::Replace(profile) | Update::Merge(profile)) = client.update()?;
    Ok(profile)
}

/// The run's own trace may have this name already, and so may an earlier recording.
fn unused(name: &Path) -> PathBuf {
    let numbered = (2..).map(|number| PathBuf::from(format!("{}-{number}", name.display())));
    let mut names = [name.to_owned()].into_iter().chain(numbered);
    names.find(|path| !path.exists()).expect("the numbers do not end")
}
