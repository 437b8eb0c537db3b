//! `vtop export`: a trace in the formats of other tools.
//!
//! A format that shows figures reads the profile of a [`Subject`]. One that shows events is a
//! [`timeline::Sink`], which gets them a block at a time.

mod causality;
mod destination;
mod dot;
mod flame;
mod folded;
mod interrupt;
mod names;
mod numbering;
mod otf2;
mod perfetto;
mod readings;
mod scatter;
mod subject;
mod svg;
mod tau;
mod timeline;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};

use self::destination::{Destination, Shape};
use self::interrupt::Interrupt;
use self::subject::Subject;
use crate::report::source::{Source, TimeRange};
use crate::report::views::name_of;
use crate::report::{check_printed, say};

#[derive(Debug, clap::Args)]
pub struct ExportArgs {
    /// The trace
    #[arg(value_name = "DIR")]
    directory: PathBuf,

    /// What to write
    #[arg(long, value_enum)]
    format: Format,

    /// Where to write it; - is stdout
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,

    /// Replace a file, or an earlier export's directory, at PATH
    #[arg(long)]
    force: bool,

    /// How many regions to draw [default: 40 for dot, 12 for scatter]
    #[arg(long, value_name = "N")]
    top: Option<usize>,

    #[command(flatten)]
    range: TimeRange,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// A directory with the timeline, for Vampir, Scalasca and ViTE
    Otf2,
    /// The timeline, for Perfetto
    Perfetto,
    /// A directory of profiles, for ParaProf and Hatchet
    Tau,
    /// The call graph, for Graphviz
    Dot,
    /// An SVG plot of call durations over time
    Scatter,
    /// Folded stacks
    Folded,
    /// An interactive flame graph
    Svg,
}

type Output = dyn Write + Send;

enum Writer {
    Stream(fn(&mut Subject, &mut Output) -> io::Result<()>),
    /// With the test for an entry that such a directory holds.
    Directory(fn(&mut Subject, &Path) -> io::Result<()>, fn(&str) -> bool),
}

impl Format {
    fn writer(self) -> Writer {
        match self {
            Self::Otf2 => Writer::Directory(otf2::write, otf2::owns),
            Self::Perfetto => Writer::Stream(perfetto::write),
            Self::Tau => Writer::Directory(tau::write, tau::owns),
            Self::Dot => Writer::Stream(dot::write),
            Self::Scatter => Writer::Stream(scatter::write),
            Self::Folded => Writer::Stream(folded::write),
            Self::Svg => Writer::Stream(flame::write),
        }
    }
}

pub fn run(args: &ExportArgs) -> anyhow::Result<()> {
    let draws_regions = matches!(args.format, Format::Dot | Format::Scatter);
    ensure!(draws_regions || args.top.is_none(), "--top is for dot and scatter");
    let mut subject = Subject::new(Source::open(&args.directory, args.range)?, args.top);
    match (args.format.writer(), args.output == Path::new("-")) {
        (Writer::Stream(write), true) => {
            check_printed(buffered(io::stdout(), |out| write(&mut subject, out)))?;
        }
        (Writer::Directory(..), true) => {
            bail!("{} is a directory, which cannot go to stdout", name_of(args.format));
        }
        (writer, false) => {
            subject.interrupt = Interrupt::catch()?;
            let written = write_whole(&mut subject, writer, args);
            subject.interrupt.obey()?;
            written?;
        }
    }
    subject.notes().iter().for_each(say);
    Ok(())
}

/// Leaves the whole result or nothing.
fn write_whole(subject: &mut Subject, writer: Writer, args: &ExportArgs) -> anyhow::Result<()> {
    let shape = match writer {
        Writer::Stream(_) => Shape::File,
        Writer::Directory(_, owns) => Shape::Directory(owns),
    };
    let destination = Destination::new(&args.output, shape, args.force)?;
    let written = match writer {
        Writer::Stream(write) => write_file(&destination.draft(), |out| write(subject, out)),
        Writer::Directory(write, _) => write(subject, &destination.draft()),
    };
    let written = written.and_then(|()| subject.interrupt.check());
    written.with_context(|| destination::cannot_write(&args.output))?;
    destination.publish()
}

fn write_file(path: &Path, fill: impl FnOnce(&mut Output) -> io::Result<()>) -> io::Result<()> {
    buffered(File::create_new(path)?, fill)
}

fn buffered(
    out: impl Write + Send + 'static,
    fill: impl FnOnce(&mut Output) -> io::Result<()>,
) -> io::Result<()> {
    let mut out = BufWriter::new(out);
    fill(&mut out)?;
    out.flush()
}
