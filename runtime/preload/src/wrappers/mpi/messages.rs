//! Point-to-point messages: counts them at the sender, and numbers them alike at both ends.
//!
//! MPI matches the messages of one channel (sender, receiver, communicator and tag) with receives in
//! the order in which those were posted. So a receive that names its channel takes its number when it
//! is posted. One with a wildcard takes it when it completes, as do all that are posted behind it.

use vtop_abi::mpi::{Form, OUTSIDE, size_class};
use vtop_abi::note::Topic;
use vtop_abi::usage::{self, Key};

use super::communicators::{self, Communicator, Group};
use super::library::{Library, Status};
use super::requests::{self, Work};
use super::state::{self, State};
use super::{Call, SUCCESS, is_shown, mix};
use crate::notes;
use crate::wrappers::tally;

/// For a channel's peer or tag, where it stands for all that a wildcard matches.
const ANY: u32 = i32::MAX as u32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Channel {
    communicator: u64,
    /// A world rank.
    peer: u32,
    tag: u32,
    is_incoming: bool,
}

/// A message's place in its channel.
#[derive(Clone, Copy)]
pub struct Number {
    pub channel: Channel,
    pub sequence: u64,
}

#[derive(Clone, Copy)]
pub struct Outgoing {
    channel: Channel,
    bytes: u64,
}

/// A receive, as it was posted.
#[derive(Clone, Copy)]
pub struct Incoming {
    communicator: u64,
    peers: Group,
    /// Unless it has a wildcard.
    channel: Option<Channel>,
    source: i32,
    tag: i32,
}

impl Channel {
    #[inline]
    fn key(self) -> u64 {
        let (tag, direction) = (u64::from(self.tag), u64::from(self.is_incoming));
        mix(self.communicator, u64::from(self.peer) << 32 | tag << 1 | direction)
    }

    fn is_in_step(self, state: &State) -> bool {
        let patterns = [(self.peer, self.tag), (self.peer, ANY), (ANY, self.tag), (ANY, ANY)];
        let mut keys = patterns.into_iter().map(|(peer, tag)| Self { peer, tag, ..self }.key());
        keys.all(|key| state.out_of_step.get(key).is_none())
    }

    #[inline]
    fn next(self, state: &mut State) -> Option<Number> {
        (self.communicator != 0 && self.peer != OUTSIDE).then_some(())?;
        Some(Number { channel: self, sequence: state.next_in(self.key())? })
    }
}

impl Number {
    /// For a message that has failed or was cancelled.
    #[cold]
    pub fn give_back(self, state: &mut State) {
        state.step_back(self.channel.key());
        let pending = state.requests.values().filter_map(|it| it.value.number.as_mut());
        for later in pending.filter(|it| it.channel == self.channel && it.sequence > self.sequence)
        {
            later.sequence -= 1;
        }
    }

    fn note(self, topic: Topic, bytes: u64) {
        let Channel { communicator, peer, tag, .. } = self.channel;
        notes::write(topic, peer.into(), &[communicator, tag.into(), bytes, self.sequence]);
    }

    #[inline]
    fn show_arrival(self, mpi: Library, status: usize) -> Option<()> {
        let bytes = mpi.received_bytes(status)?;
        is_shown(self.sequence, bytes).then_some(())?;
        state::with(|state| self.channel.is_in_step(state).then_some(()))?;
        self.note(Topic::Received, bytes);
        Some(())
    }
}

impl Outgoing {
    /// From a call whose first arguments are those of `MPI_Send`. It is numbered if it leaves now.
    #[inline(always)]
    fn of(call: &Call, communicator: usize, leaves_now: bool) -> Option<(Self, Option<Number>)> {
        let (bytes, tag) = (call.bytes(1)?, u32::try_from(call.int(4)).ok()?);
        communicators::with(call.mpi, call.handle(communicator), |state, it| {
            let peer = it.peers.world_rank(state, call.int(3))?;
            let channel = Channel { communicator: it.id, peer, tag, is_incoming: false };
            Some((Self { channel, bytes }, leaves_now.then(|| channel.next(state)).flatten()))
        })
    }

    pub fn number(self, state: &mut State) -> Option<Number> {
        self.channel.next(state)
    }

    /// Before the call, or it could arrive before it has left.
    #[inline(always)]
    pub fn show(self, call: &Call, number: Option<Number>) {
        if let Some(number) = number.filter(|it| is_shown(it.sequence, self.bytes)) {
            call.time();
            number.note(Topic::Sent, self.bytes);
        }
    }

    /// `messages` is 1, or -1 to take it back.
    #[inline]
    pub fn count(self, messages: i64) {
        let sums = [messages as u64, self.bytes.wrapping_mul(messages as u64), 0, 0];
        let add = |topic, subject: u32| {
            tally::add(Key { topic, subject: u64::from(subject) + 1, sites: [0; 2] }, sums);
        };
        add(usage::Topic::Message, self.channel.peer);
        add(usage::Topic::MessageSize, size_class(self.bytes));
    }
}

impl Incoming {
    /// `None` if no message can come of it, or none that has a number.
    #[inline(always)]
    fn of(mpi: Library, state: &State, it: &Communicator, [source, tag]: [i32; 2]) -> Option<Self> {
        let open = Self { communicator: it.id, peers: it.peers, channel: None, source, tag };
        let is_any_source = source == mpi.constants.any_source;
        (it.id != 0 && (is_any_source || source >= 0)).then_some(())?;
        if is_any_source || tag == mpi.constants.any_tag {
            return Some(open);
        }
        Some(Self { channel: Some(open.channel_of(state, [source, tag])?), ..open })
    }

    /// From the source at `place` and the tag and the communicator after it.
    #[inline(always)]
    fn post(call: &Call, place: usize, is_now: bool) -> Option<(Self, Option<Number>)> {
        communicators::with(call.mpi, call.handle(place + 2), |state, it| {
            let incoming = Self::of(call.mpi, state, it, [call.int(place), call.int(place + 1)])?;
            Some((incoming, is_now.then(|| incoming.number_at_post(state)).flatten()))
        })
    }

    #[inline]
    fn channel_of(&self, state: &State, [source, tag]: [i32; 2]) -> Option<Channel> {
        let (peer, tag) = (self.peers.world_rank(state, source)?, tag.try_into().ok()?);
        Some(Channel { communicator: self.communicator, peer, tag, is_incoming: true })
    }

    /// Wildcards are negative.
    pub fn matches(&self, found: [i32; 2]) -> bool {
        [self.source, self.tag].into_iter().zip(found).all(|(it, found)| it < 0 || it == found)
    }

    #[inline]
    pub fn number_at_post(&self, state: &mut State) -> Option<Number> {
        self.channel.filter(|_| state.unnumbered_receives == 0)?.next(state)
    }

    /// # Safety
    /// `status` must be that of the receive.
    unsafe fn number_at_end(
        &self,
        mpi: Library,
        state: &mut State,
        status: usize,
    ) -> Option<Number> {
        // SAFETY: as the caller promises.
        let by_status = || self.channel_of(state, unsafe { mpi.source_and_tag(status) });
        self.channel.or_else(by_status)?.next(state)
    }

    /// For a receive that is over without a status, and so has no point. Where it is not known which
    /// channel's message it took, if any, later arrivals there would get wrong numbers.
    pub fn end_unseen(&self, number: Option<Number>, may_be_cancelled: bool) -> Option<()> {
        (number.is_none() || may_be_cancelled).then_some(())?;
        state::with(|state| {
            if let Some(channel) = self.channel.filter(|_| !may_be_cancelled) {
                return channel.next(state).map(drop);
            }
            let peer =
                if self.source < 0 { ANY } else { self.peers.world_rank(state, self.source)? };
            let tag = self.tag.try_into().unwrap_or(ANY);
            let pattern = Channel { communicator: self.communicator, peer, tag, is_incoming: true };
            state.out_of_step.set(pattern.key(), ())
        })
    }

    /// For a receive that has succeeded.
    #[inline(always)]
    pub fn arrive(&self, mpi: Library, number: Option<Number>, status: usize) -> Option<()> {
        // SAFETY: the call has filled it in.
        let at_end = || state::with(|state| unsafe { self.number_at_end(mpi, state, status) });
        number.or_else(at_end)?.show_arrival(mpi, status)
    }
}

/// Makes a call that sends, receives or both. `last` is the place of its status or its request.
#[inline(always)]
fn transfer(
    call: &mut Call,
    (form, last): (Form, usize),
    outgoing: Option<(Outgoing, Option<Number>)>,
    incoming: Option<(Incoming, Option<Number>)>,
) -> Option<i32> {
    let mut status = Status::uninit();
    if form == Form::Blocking && incoming.is_some() {
        call.want_status(last, status.as_mut_ptr() as usize);
    }
    outgoing.inspect(|&(message, number)| message.show(call, number));
    let result = call.run();
    if result != SUCCESS {
        // A receive fails mostly because its message is too long, and that is gone all the same.
        let number = outgoing.and_then(|it| it.1).filter(|_| incoming.is_none());
        state::with(|state| number.map(|number| number.give_back(state)));
        return Some(result);
    }
    outgoing.filter(|_| form != Form::Persistent).inspect(|it| it.0.count(1));
    match (form, incoming, outgoing) {
        (Form::Blocking, Some((receive, number)), _) => {
            receive.arrive(call.mpi, number, call.pointer(last))
        }
        (Form::Blocking, ..) | (_, None, None) => None,
        (_, Some((it, number)), _) => requests::add(call, (form, last), Work::Receive(it), number),
        (_, _, Some((it, number))) => requests::add(call, (form, last), Work::Send(it), number),
    };
    Some(result)
}

impl Call {
    /// Has MPI write to `room` the statuses that the program ignores.
    #[inline(always)]
    pub(super) fn want_status(&mut self, place: usize, room: usize) {
        let ignore = self.mpi.constants.status_ignore;
        if let Some(status) = self.arguments.get_mut(place).filter(|status| **status == ignore) {
            *status = room;
        }
    }
}

#[inline(never)]
pub fn send(call: &mut Call, form: Form) -> Option<i32> {
    let outgoing = Outgoing::of(call, 5, form != Form::Persistent)?;
    transfer(call, (form, 6), Some(outgoing), None)
}

#[inline(never)]
pub fn receive(call: &mut Call, form: Form) -> Option<i32> {
    let incoming = Incoming::post(call, 3, form != Form::Persistent)?;
    transfer(call, (form, 6), None, Some(incoming))
}

/// `source` is the place of that argument.
#[inline(never)]
pub fn exchange(call: &mut Call, form: Form, source: usize) -> Option<i32> {
    let outgoing = Outgoing::of(call, source + 2, true);
    // MPICH fills in no status for `MPI_Isendrecv`, so that only takes its number.
    let incoming = Incoming::post(call, source, true).filter(|&(receive, number)| {
        if form != Form::Blocking && number.is_none() {
            state::with(|state| receive.channel?.next(state));
        }
        form == Form::Blocking
    });
    transfer(call, (form, source + 3), outgoing, incoming)
}

/// All of its partitions are one message. They match only `MPI_Precv_init`, and get no number.
pub fn send_partitions(call: &Call) -> Option<i32> {
    call.run_then(|| {
        let each = call.mpi.bytes(call.pointer(2) as i64, call.handle(3))?;
        let peer = communicators::with(call.mpi, call.handle(6), |state, it| {
            it.peers.world_rank(state, call.int(4))
        })?;
        let channel = Channel { communicator: 0, peer, tag: 0, is_incoming: false };
        let message = Outgoing { channel, bytes: each.checked_mul(call.int(1).try_into().ok()?)? };
        requests::add(call, (Form::Persistent, 8), Work::Send(message), None)
    })
}

/// The message has arrived once it is matched.
pub fn match_one(call: &mut Call, has_flag: bool) -> Option<i32> {
    let (mut status, last) = (Status::uninit(), 4 + usize::from(has_flag));
    call.want_status(last, status.as_mut_ptr() as usize);
    call.run_then(|| {
        // SAFETY: MPI has just written the flag.
        (!has_flag || unsafe { (call.pointer(3) as *const i32).read() } != 0).then_some(())?;
        Incoming::post(call, 0, false)?.0.arrive(call.mpi, None, call.pointer(last))
    })
}
