//! Reads a trace, finished or not, and gets what it can out of a damaged one.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::chunk::{self, Chunk, Scan, kind};
use super::detail::Detail;
use super::directory::{Directory, Name, SegmentId};
use super::range::Range;
use super::summaries::{self, Closed};
use super::window::Painter;
use super::{Damage, ENDED_THREADS, Error, FORMAT};
use crate::events::EventBlock;
use crate::ids::HostId;
use crate::profile::{Profile, Span};
use crate::timeline::{Query, Window};

pub struct Trace {
    path: PathBuf,
    directory: Directory,
    range: Range,
    /// The files and their sizes, as they were just before they were read.
    files: Vec<(Name, u64)>,
    /// How far each segment that the profile file does not cover has been read.
    read_to: Vec<(SegmentId, u64)>,
    profile: Arc<Profile>,
    /// The first host. It speaks for a job: its run and its pauses are those of all.
    root: HostId,
    /// Every collector has closed its part.
    ended: bool,
    detail: Detail,
    painter: Painter,
}

impl Trace {
    /// Reads the summaries. Events are not read, except in a segment that was never closed.
    pub fn open(path: &Path) -> Result<Self, Error> {
        Self::open_within(path, Span { start_ns: 0, end_ns: u64::MAX })
    }

    /// Takes only the summaries and blocks that touch `span`. They cannot be split, so the
    /// profile's own span may be wider.
    pub fn open_within(path: &Path, span: Span) -> Result<Self, Error> {
        let open = || {
            Directory::open(path).map_err(|cause| match cause.kind() {
                ErrorKind::NotADirectory => Error::NotATrace { path: path.into() },
                _ => Error::Unreadable { path: path.into(), cause },
            })
        };
        let mut trace = Self {
            path: path.into(),
            directory: open()?,
            range: Range(span),
            files: Vec::new(),
            read_to: Vec::new(),
            profile: Arc::default(),
            root: HostId::default(),
            ended: false,
            detail: Detail::new(Some(open()?), ENDED_THREADS),
            painter: Painter::default(),
        };
        trace.files = trace.list()?;
        trace.check_format()?;
        let hosts: BTreeSet<_> = (trace.files.iter())
            .filter_map(|&(name, _)| match name {
                Name::Profile(host) | Name::Detail(SegmentId { host, .. }) => Some(host),
                Name::Claim | Name::NextProfile(_) => None,
            })
            .collect();
        trace.root = hosts.first().copied().unwrap_or_default();
        let open: Vec<_> = hosts.iter().copied().filter(|&host| !trace.read_host(host)).collect();
        trace.ended = !hosts.is_empty() && open.is_empty();
        if !open.contains(&trace.root) {
            let hosts = trace.profile_mut().hosts.iter_mut();
            hosts.filter(|(id, _)| open.contains(id)).for_each(|(_, host)| host.is_lost = true);
        }
        Ok(trace)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The sum of all hosts.
    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    /// The same, to keep while the trace is read further.
    pub fn shared_profile(&self) -> Arc<Profile> {
        Arc::clone(&self.profile)
    }

    /// Every collector closed its part. False while one is writing, or if one was killed.
    pub fn is_closed(&self) -> bool {
        self.ended
    }

    /// When the latest summary ends, whatever span the trace was opened for.
    pub fn end_ns(&self) -> u64 {
        self.detail.present_ns
    }

    pub fn is_complete(&self) -> bool {
        self.ended && self.damage().is_empty() && self.profile.is_complete()
    }

    /// What has been found so far. Reading events may add to it.
    pub fn damage(&self) -> &[Damage] {
        &self.detail.damage
    }

    /// The size of all its files.
    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|&(_, bytes)| bytes).fold(0, u64::saturating_add)
    }

    /// Reads every chunk, so that [`Trace::damage`] has all there is.
    pub fn verify(&mut self) {
        for (name, _) in self.files.clone() {
            self.each_chunk(name, 0, |_, scan, chunk| scan.decode(chunk, |_| Some(())));
        }
    }

    /// Catches up with a trace that is still being written. Returns whether anything changed.
    pub fn refresh(&mut self) -> Result<bool, Error> {
        let files = self.list()?;
        if files == self.files {
            return Ok(false);
        }
        let is_open = |name| self.read_to.iter().any(|&(id, _)| name == Name::Detail(id));
        let only_grew = files.len() == self.files.len()
            && (files.iter().zip(&self.files)).all(|(new, old)| {
                new == old || (new.0 == old.0 && new.1 > old.1 && is_open(new.0))
            });
        if only_grew && self.damage().is_empty() {
            self.files = files;
            for (segment, offset) in std::mem::take(&mut self.read_to) {
                self.read_segment(segment, offset);
            }
        } else {
            let trace = Self::open_within(&self.path, self.range.0)?;
            *self = Self { painter: std::mem::take(&mut self.painter), ..trace };
        }
        Ok(true)
    }

    pub fn timeline(&mut self, query: &Query) -> Window {
        self.painter.window(&mut self.detail, query)
    }

    /// Visits summaries that make up all of the run. A merged one that is longer than `longest_ns`
    /// comes as the finer ones that it stands for, if they are still there.
    pub fn outline(&mut self, longest_ns: u64, mut visit: impl FnMut(&Profile)) {
        for (name, _) in self.files.clone() {
            let Name::Profile(host) = name else { continue };
            self.each_chunk(name, 0, |trace, scan, chunk| {
                if chunk.kind == kind::CLOSED {
                    let unpack =
                        |bytes: &[u8]| summaries::decode(&mut trace.detail.unpacker, bytes);
                    let (closed, merged) = scan.decode(chunk, unpack)?;
                    let segment = SegmentId { host, number: closed.last };
                    if merged.span.duration_ns() > longest_ns
                        && trace.has_summaries(segment, merged.span)
                    {
                        trace.each_summary(segment, |_, summary| visit(&summary));
                    } else {
                        visit(&merged);
                    }
                }
                Ok(())
            });
        }
        for (segment, _) in self.read_to.clone() {
            self.each_summary(segment, |_, summary| visit(&summary));
        }
    }

    /// Every event block that is left, each thread's in order of time, one in memory at once.
    pub fn blocks(&mut self) -> impl Iterator<Item = EventBlock> {
        let mut segments = self.segments().collect::<Vec<_>>().into_iter();
        let mut current: Option<Scan> = None;
        std::iter::from_fn(move || {
            loop {
                let Some((found, scan)) = current.as_mut().and_then(|s| Some((s.next()?, s)))
                else {
                    current = self.scan(Name::Detail(segments.next()?), 0);
                    continue;
                };
                if found.as_ref().is_ok_and(|chunk| chunk.kind != kind::EVENTS) {
                    continue;
                }
                let unpack = |bytes: &[u8]| {
                    let (head, _) = self.detail.unpacker.head(bytes)?;
                    match self.range.touches(head.span) {
                        true => self.detail.unpacker.block(bytes).map(Some),
                        false => Some(None),
                    }
                };
                match found.and_then(|chunk| scan.decode(chunk, unpack)) {
                    Ok(Some(block)) => return Some(block),
                    Ok(None) => {}
                    Err(damage) => self.detail.report(damage),
                }
            }
        })
    }

    /// Visits every periodic summary that is left, each host's in order of time.
    pub fn summaries(&mut self, mut visit: impl FnMut(HostId, &Profile)) {
        for segment in self.segments().collect::<Vec<_>>() {
            self.each_summary(segment, |trace, summary| {
                if trace.range.touches(summary.span) {
                    visit(segment.host, &summary);
                }
            });
        }
    }

    fn profile_mut(&mut self) -> &mut Profile {
        Arc::make_mut(&mut self.profile)
    }

    fn list(&self) -> Result<Vec<(Name, u64)>, Error> {
        let names = (self.directory.list())
            .map_err(|cause| Error::Unreadable { path: self.path.clone(), cause })?;
        // A collector may delete a segment at any time.
        Ok(names
            .into_iter()
            .filter_map(|name| Some((name, self.directory.size(name).ok()?)))
            .collect())
    }

    fn segments(&self) -> impl Iterator<Item = SegmentId> {
        self.files.iter().filter_map(|&(name, _)| match name {
            Name::Detail(segment) => Some(segment),
            _ => None,
        })
    }

    /// The first file with a header speaks for the trace. Any other that differs is damaged.
    fn check_format(&self) -> Result<(), Error> {
        let path = self.path.clone();
        for &(name, _) in &self.files {
            match self.directory.read(name).map(|file| chunk::format_of(&file)) {
                Ok(Some(found)) if found > FORMAT => {
                    return Err(Error::NewerFormat { path, found });
                }
                Ok(Some(_)) => return Ok(()),
                Err(cause) if cause.kind() == ErrorKind::PermissionDenied => {
                    return Err(Error::Unreadable { path, cause });
                }
                Ok(None) | Err(_) => {}
            }
        }
        let is_cut = |&(_, bytes): &(Name, u64)| bytes < chunk::FILE_HEADER_BYTES;
        if self.files.iter().any(is_cut) { Ok(()) } else { Err(Error::NotATrace { path }) }
    }

    fn scan(&mut self, name: Name, offset: u64) -> Option<Scan> {
        let report = |error: io::Error| {
            if error.kind() != ErrorKind::NotFound {
                let damage = Damage::Unreadable { file: name.to_string(), cause: error.kind() };
                self.detail.report(damage);
            }
        };
        self.directory
            .read(name)
            .and_then(|file| Scan::new(file, name, offset))
            .map_err(report)
            .ok()
    }

    /// Returns the offset that it reached.
    fn each_chunk(
        &mut self,
        name: Name,
        offset: u64,
        mut visit: impl FnMut(&mut Self, &Scan, Chunk) -> Result<(), Damage>,
    ) -> u64 {
        let Some(mut scan) = self.scan(name, offset) else { return offset };
        while let Some(found) = scan.next() {
            if let Err(damage) = found.and_then(|chunk| visit(self, &scan, chunk)) {
                self.detail.report(damage);
            }
        }
        scan.offset
    }

    /// Returns whether the host's collector closed its part.
    fn read_host(&mut self, host: HostId) -> bool {
        let (mut next, mut ended) = (Some(0), false);
        self.each_chunk(Name::Profile(host), 0, |trace, scan, chunk| {
            ended |= chunk.kind == kind::END;
            if chunk.kind == kind::CLOSED {
                let (closed, summary) = scan.decode(chunk, |payload| {
                    summaries::decode(&mut trace.detail.unpacker, payload)
                        .filter(|(closed, _)| next.is_some_and(|next| next <= closed.first))
                        .filter(|(closed, _)| closed.first <= closed.last)
                })?;
                if let Some(next) = next.filter(|&next| next < closed.first) {
                    trace.read_uncovered(host, next..=closed.first - 1, true);
                }
                trace.add_closed(host, &closed);
                let segment = SegmentId { host, number: closed.last };
                if trace.range.splits(summary.span) && trace.has_summaries(segment, summary.span) {
                    trace.each_summary(segment, |trace, fine| trace.add_summary(host, fine));
                } else {
                    trace.add_summary(host, summary);
                }
                trace.profile_mut().fold_ended(ENDED_THREADS);
                next = closed.last.checked_add(1);
            }
            Ok(())
        });
        if let Some(next) = next {
            self.read_uncovered(host, next..=u32::MAX, false);
        }
        ended
    }

    fn add_closed(&mut self, host: HostId, closed: &Closed) {
        let segment = SegmentId { host, number: closed.last };
        let name = Name::Detail(segment);
        // Its absence is no damage: that is how the budget is kept.
        if let Ok(bytes) = self.directory.size(name) {
            if bytes < closed.bytes {
                self.detail.report(Damage::Cut { file: name.to_string(), offset: bytes });
            }
            self.detail.add_closed(segment, closed.index_offset, &closed.threads);
        }
        closed.behind.iter().for_each(|&thread| self.detail.lose_block(thread));
    }

    fn add_summary(&mut self, host: HostId, summary: Profile) {
        self.detail.add_summary(&summary);
        let sum = Arc::make_mut(&mut self.profile);
        let roots = (host != self.root).then(|| (sum.run.take(), std::mem::take(&mut sum.pauses)));
        self.range.add(summary, sum);
        if let Some(roots) = roots {
            (sum.run, sum.pauses) = roots;
        }
    }

    /// Whether a segment's fine summaries make up all of `span`.
    fn has_summaries(&mut self, segment: SegmentId, span: Span) -> bool {
        let mut reached_ns = span.start_ns;
        self.each_summary(segment, |_, summary| {
            if summary.span.start_ns == reached_ns {
                reached_ns = summary.span.end_ns;
            }
        });
        reached_ns == span.end_ns
    }

    fn each_summary(&mut self, segment: SegmentId, mut visit: impl FnMut(&mut Self, Profile)) {
        self.each_chunk(Name::Detail(segment), 0, |trace, scan, chunk| {
            if let Some(summary) = trace.summary_in(scan, chunk)? {
                visit(trace, summary);
            }
            Ok(())
        });
    }

    /// `None` for a chunk of another kind.
    fn summary_in(&mut self, scan: &Scan, chunk: Chunk) -> Result<Option<Profile>, Damage> {
        let unpack = |mut payload: &[u8]| self.detail.unpacker.take(&mut payload);
        (chunk.kind == kind::SUMMARY).then(|| scan.decode(chunk, unpack)).transpose()
    }

    /// Reads segments that no merged summary stands for. `existed` says that all of them once did.
    fn read_uncovered(&mut self, host: HostId, numbers: RangeInclusive<u32>, existed: bool) {
        let segments: Vec<_> = (self.segments())
            .filter(|segment| segment.host == host && numbers.contains(&segment.number))
            .collect();
        let last = if existed { Some(*numbers.end()) } else { segments.last().map(|id| id.number) };
        let mut expected = numbers.take_while(|&number| Some(number) <= last);
        let mut present = segments.iter().map(|segment| segment.number);
        if let Some(number) = expected.find(|&number| present.next() != Some(number)) {
            let file = Name::Detail(SegmentId { host, number }).to_string();
            self.detail.report(Damage::Missing { file });
        }
        for segment in segments {
            self.read_segment(segment, 0);
        }
    }

    fn read_segment(&mut self, segment: SegmentId, offset: u64) {
        let offset = self.each_chunk(Name::Detail(segment), offset, |trace, scan, chunk| {
            if let Some(summary) = trace.summary_in(scan, chunk)? {
                trace.add_summary(segment.host, summary);
            } else if let Some((thread, entry)) = trace.detail.entry_of(scan, chunk)? {
                trace.detail.add_block(segment, thread, entry);
            }
            Ok(())
        });
        self.profile_mut().fold_ended(ENDED_THREADS);
        self.read_to.push((segment, offset));
    }
}
