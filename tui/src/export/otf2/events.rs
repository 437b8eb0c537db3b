//! Writes the events of each location, and notes what they need defined.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;
use vtop_shared::ids::{RegionId, ThreadKey};
use vtop_shared::points::Point;
use vtop_shared::profile::{Profile, Span};

use super::encoding::Chunks;
use super::encoding::Field::{self, Byte, Number};
use super::job::{Job, RECEIVE, SEND};
use super::locations::{Location, Locations, Owner};
use super::metrics::{Extent, Metrics};
use super::regions::is_collective;
use super::{DEFINITION_CHUNK_BYTES, LOCATIONS, MARKERS, c_string};
use crate::export::numbering::Numbering;
use crate::export::readings::Reading;
use crate::export::subject::Subject;
use crate::export::timeline::{Sink, Step};

const ENTER: u8 = 12;
const LEAVE: u8 = 13;

const MAX_HELD: usize = 1 << 18;

const MARKER_KIND: u8 = 5;
const MARKER: u8 = 6;
const THE_ONE_KIND: Field = Number(0);
const NO_SEVERITY: Field = Byte(0);
const ON_A_LOCATION: Field = Byte(1);

pub struct Events<'a> {
    /// It grows to hold the events that came after the last summary.
    pub span: Span,
    pub regions: Numbering<RegionId>,
    pub locations: Locations,
    pub job: Job<'a>,
    pub metrics: Metrics,
    collectives: FxHashSet<RegionId>,
    marker_path: PathBuf,
    markers: Option<Chunks>,
}

impl<'a> Events<'a> {
    pub fn new(subject: &Subject, profile: &'a Profile, directory: &Path) -> io::Result<Self> {
        let (job, mut regions) = (Job::new(profile), Numbering::default());
        for row in &subject.rows {
            regions.add(row.id);
        }
        let mut locations = Locations::new(directory.join(LOCATIONS))?;
        let threads = profile.threads.keys().filter(|key| !key.is_folded());
        for owner in job.owners().chain(threads.copied().map(Owner::Thread)) {
            locations.id(owner);
        }
        let (span, marker_path) = (subject.span(), directory.join(MARKERS));
        let metrics = Metrics::default();
        let collectives = profile.regions.iter().filter(|(_, region)| is_collective(&region.name));
        let collectives = collectives.map(|(&id, _)| id).collect();
        Ok(Self { span, regions, locations, job, metrics, collectives, marker_path, markers: None })
    }

    /// A reading may be later than the next event of its thread, so each host has a location for them.
    pub fn add_readings(&mut self, subject: &mut Subject) -> io::Result<()> {
        let mut recorders = BTreeMap::new();
        subject.read_counters(|host, readings| {
            let open = || self.locations.open(Owner::Counters(host));
            let recorder = recorders.entry(host).or_insert_with(open);
            for &Reading { thread, counter, at_ns, value } in readings {
                let of_thread = |key| Extent::Location(self.locations.id(Owner::Thread(key)));
                let extent = thread.map_or(Extent::Host(host), of_thread);
                let at_ns = at_ns.max(recorder.file.latest_ns().unwrap_or(0));
                self.metrics.add(recorder, at_ns, (counter, extent), value);
            }
            recorder.file.flush()
        })?;
        recorders.into_values().try_for_each(|recorder| self.close(recorder))
    }

    pub fn finish(&mut self) -> io::Result<()> {
        self.markers.take().map_or(Ok(()), Chunks::finish)?;
        self.locations.close_the_rest()
    }

    #[inline(never)]
    fn add_point(&mut self, location: &mut Location, at_ns: u64, point: &Point) {
        if let Point::Collective(collective) = point {
            self.job.add_collective(location, at_ns, collective);
        }
        location.release();
        match point {
            Point::Marker { text, value: None } => self.add_marker(location.id, at_ns, text),
            Point::Marker { text, value: Some(value) } => {
                self.add_marker(location.id, at_ns, &format!("{text} = {value}"));
            }
            Point::Sent(message) => self.job.add_message(location, at_ns, SEND, message),
            Point::Received(message) => self.job.add_message(location, at_ns, RECEIVE, message),
            Point::Transfer(transfer) => self.job.add_transfer(location, at_ns, transfer),
            &Point::Sample { counter, value } => {
                self.metrics.add(location, at_ns, (counter, Extent::Location(location.id)), value);
            }
            Point::Collective(_) | Point::FlowStart(_) | Point::FlowEnd(_) => {}
        }
    }

    fn add_marker(&mut self, location: u64, at_ns: u64, text: &str) {
        let spell = |text| c_string(text).into_iter().map(Byte).collect::<Vec<_>>();
        let file = self.markers.get_or_insert_with(|| {
            let mut file = Chunks::new(self.marker_path.clone(), DEFINITION_CHUNK_BYTES);
            let fields = [vec![THE_ONE_KIND], spell("vtop"), spell("marker"), vec![NO_SEVERITY]];
            file.put_record(MARKER_KIND, &fields.concat());
            file
        });
        let head = [Number(at_ns), Number(0), THE_ONE_KIND, ON_A_LOCATION, Number(location)];
        file.put_record(MARKER, &[&head[..], &spell(text)].concat());
    }
}

impl Sink for Events<'_> {
    type Lane = Location;

    fn open(&mut self, thread: ThreadKey) -> Location {
        self.locations.open(Owner::Thread(thread))
    }

    #[inline]
    fn step(&mut self, location: &mut Location, at_ns: u64, step: Step) {
        self.span.start_ns = self.span.start_ns.min(at_ns);
        self.span.end_ns = self.span.end_ns.max(at_ns);
        let (kind, region) = match step {
            Step::Enter { region, .. } => (ENTER, region),
            Step::Leave { region, .. } => (LEAVE, region),
            Step::Point(point) => return self.add_point(location, at_ns, point),
            Step::BeginState(_) | Step::EndState => return,
        };
        let (number, _) = self.regions.add(region);
        if location.held_depth == 0 {
            location.file.put_event(at_ns, kind, number);
            location.held_depth = (kind == ENTER && self.collectives.contains(&region)).into();
            return;
        }
        location.held.push((at_ns, kind, number));
        if kind == ENTER {
            location.held_depth += 1
        } else {
            location.held_depth -= 1
        }
        if location.held_depth == 0 || location.held.len() == MAX_HELD {
            location.release();
        }
    }

    fn flush(&mut self, location: &mut Location) -> io::Result<()> {
        self.markers.as_mut().map_or(Ok(()), Chunks::flush)?;
        location.file.flush()
    }

    fn close(&mut self, location: Location) -> io::Result<()> {
        self.locations.close(location)
    }
}
