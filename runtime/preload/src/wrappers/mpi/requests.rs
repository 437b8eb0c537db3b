//! Requests: what each stands for, from its creation or its start to its completion.

use vtop_abi::mpi::{Completion, Form, Query};
use vtop_abi::segment::Fault;

use super::collectives::Part;
use super::library::{Handle, Library, Status};
use super::messages::{Incoming, Number, Outgoing};
use super::state::{self, State};
use super::storage::with_scratch;
use super::{Call, SUCCESS, ignored};
use crate::process;

#[derive(Clone, Copy)]
pub enum Work {
    Send(Outgoing),
    Receive(Incoming),
    Collective(Part),
}

#[derive(Clone, Copy)]
pub struct Request {
    work: Work,
    pub number: Option<Number>,
    is_persistent: bool,
    is_active: bool,
    /// `MPI_Cancel` was called, which need not have succeeded.
    is_doubtful: bool,
}

impl Request {
    #[inline]
    fn is_unnumbered_receive(&self) -> bool {
        self.is_active && self.number.is_none() && matches!(self.work, Work::Receive(_))
    }
}

/// For the new request at `place` of a call that has succeeded.
#[inline]
pub fn add(
    call: &Call,
    (form, place): (Form, usize),
    work: Work,
    number: Option<Number>,
) -> Option<()> {
    let (handle, is_persistent) = (call.handle_behind(place)?, form == Form::Persistent);
    let request =
        Request { work, number, is_persistent, is_active: !is_persistent, is_doubtful: false };
    state::with(|state| {
        // Sends that are over at once all get the same handle, and cannot be cancelled.
        let is_send = |it: &Request| !it.is_persistent && matches!(it.work, Work::Send(_));
        let shared = state.requests.places(handle).find(|it| is_send(&it.1.value)).map(|it| it.0);
        if let Some(place) = shared.filter(|_| is_send(&request)) {
            state.requests.remove(place);
        }
        if state.requests.add(handle, state::dated(request)).is_none() {
            process::report(Fault::MpiRequestsFull);
            return None;
        }
        state.unnumbered_receives += u32::from(request.is_unnumbered_receive());
        Some(())
    })
}

/// Copies the handles that the call is about to change.
#[inline(always)]
fn copy_handles(mpi: Library, array: usize, to: &mut [Handle]) {
    // SAFETY: MPI is about to read the same.
    to.iter_mut().zip(0..).for_each(|(to, index)| *to = unsafe { mpi.handle_at(array, index) });
}

#[inline(never)]
pub fn start(call: &Call, count: i32, array: usize) -> Option<i32> {
    let (count, date) = (usize::try_from(count).ok().filter(|_| array != 0)?, state::date());
    with_scratch(count, |handles| {
        copy_handles(call.mpi, array, handles);
        for &handle in handles.iter() {
            if let Some(Request { work: Work::Send(message), number, .. }) =
                state::with(|state| activate(state, handle, date))
            {
                message.show(call, number);
            }
        }
        call.run_then(|| {
            for (index, &handle) in handles.iter().enumerate() {
                // SAFETY: as for the copy. Open MPI replaces a request that it is still using.
                let now = unsafe { call.mpi.handle_at(array, index) };
                match state::with(|state| rename(state, handle, now, date)) {
                    Some(Work::Send(message)) => message.count(1),
                    Some(Work::Collective(part)) => part.count(),
                    _ => {}
                }
            }
            Some(())
        })
    })
}

fn activate(state: &mut State, handle: Handle, date: u64) -> Option<Request> {
    let place = state.requests.as_of(handle, date);
    state.has_unknown_starts |= place.is_none();
    let place = place?;
    let mut request = Some(state.requests.at(place)?.value).filter(|it| !it.is_active)?;
    request.number = match request.work {
        Work::Send(message) => message.number(state),
        Work::Receive(receive) => receive.number_at_post(state),
        Work::Collective(_) => None,
    };
    request.is_active = true;
    state.unnumbered_receives += u32::from(request.is_unnumbered_receive());
    state.requests.at(place)?.value = request;
    Some(request)
}

fn rename(state: &mut State, old: Handle, new: Handle, date: u64) -> Option<Work> {
    let place = state.requests.as_of(old, date)?;
    let request = Some(state.requests.at(place)?.value).filter(|it| it.is_persistent)?;
    if new != old {
        state.requests.remove(place);
        state.requests.add(new, state::dated(request));
    }
    Some(request.work)
}

pub fn cancel(call: &Call) -> Option<i32> {
    let handle = call.handle_behind(0)?;
    state::with(|state| {
        state.requests.at(state.requests.as_of(handle, u64::MAX)?)?.value.is_doubtful = true;
        None
    })
}

pub fn free(call: &Call) -> Option<i32> {
    let (handle, date) = (call.handle_behind(0)?, state::date());
    call.run_then(|| {
        state::with(|state| {
            let request = state.requests.forget(handle, date)?;
            state.unnumbered_receives -= u32::from(request.is_unnumbered_receive());
            // Nobody will learn whether it was cancelled in time. For a receive that is the rule.
            let is_receive = matches!(request.work, Work::Receive(_));
            request
                .number
                .filter(|_| request.is_doubtful && is_receive)
                .map(|it| it.give_back(state))
        })
    })
}

#[inline(never)]
pub fn complete(call: &mut Call, which: Completion, has_flag: bool) -> Option<i32> {
    let (count, array, outputs) = match which {
        Completion::One => (1, call.pointer(0), 1),
        Completion::All => (call.int(0), call.pointer(1), 2),
        Completion::Any => (call.int(0), call.pointer(1), 3),
        Completion::Several => (call.int(0), call.pointer(1), 4),
    };
    let count = usize::try_from(count).ok().filter(|_| array != 0)?;
    let statuses = if matches!(which, Completion::One | Completion::Any) { 1 } else { count };
    let (mpi, last, date) = (call.mpi, outputs + usize::from(has_flag), state::date());
    with_scratch(count + statuses * size_of::<Status>() / 8, |scratch| {
        let (handles, room) = scratch.split_at_mut_checked(count)?;
        copy_handles(mpi, array, handles);
        if !minds_statuses(mpi, (which, has_flag), handles, date) {
            call.want_status(last, room.as_mut_ptr() as usize);
        }
        let first_status = Some(call.pointer(last)).filter(|&it| it != mpi.constants.status_ignore);
        let result = call.run();
        // SAFETY: it is used only for what the call has written.
        let output =
            |place, index| unsafe { (call.pointer(place) as *const i32).add(index).read() };
        let end = |request: usize, status: usize| {
            let status = first_status.map(|first| first + status * mpi.constants.status_bytes);
            let outcome = status.map_or(Outcome::Ignored, Outcome::Status);
            handles.get(request).and_then(|&handle| end(mpi, handle, date, outcome));
        };
        match which {
            _ if result != SUCCESS => end_failed(mpi, array, handles, date),
            _ if has_flag && output(outputs, 0) == 0 => {}
            Completion::One | Completion::All => (0..count).for_each(|index| end(index, index)),
            // `MPI_UNDEFINED` is negative, and so no index.
            Completion::Any => end(output(2, 0) as usize, 0),
            Completion::Several => {
                (0..output(2, 0).max(0) as usize).for_each(|at| end(output(3, at) as usize, at));
            }
        }
        Some(result)
    })
}

/// Whether the call's result may depend on its being given statuses.
///
/// Open MPI has two versions of `MPI_Waitall` and of `MPI_Testall`, with statuses and without. Up to
/// 4.1 they differ only in whether `MPI_Waitall` reports a persistent request that has failed. From
/// 5.0, the first with sessions, they differ for any request, and from one release to the next.
#[inline(always)]
fn minds_statuses(mpi: Library, form: (Completion, bool), handles: &[Handle], date: u64) -> bool {
    let (Completion::All, is_test) = form else { return false };
    let has_persistent = |state: &mut State| {
        Some(handles.iter().any(|&handle| {
            let known = state.requests.as_of(handle, date).and_then(|it| state.requests.at(it));
            let known = known.map(|it| it.value.is_persistent && it.value.is_active);
            known.unwrap_or(state.has_unknown_starts)
        }))
    };
    mpi.is_open_mpi()
        && (mpi.has(Query::SessionGroup) || !is_test && state::with(has_persistent).unwrap_or(true))
}

/// After an error, only a changed handle says for certain that a request is over.
#[cold]
fn end_failed(mpi: Library, array: usize, handles: &[Handle], date: u64) {
    for (index, &handle) in handles.iter().enumerate() {
        // SAFETY: as for the copy.
        if unsafe { mpi.handle_at(array, index) } != handle {
            end(mpi, handle, date, Outcome::Failed);
        }
    }
}

/// What a call says of a request that it has completed.
enum Outcome {
    Status(usize),
    Ignored,
    Failed,
}

/// The status of a receive that Open MPI has completed without giving one.
fn find_status(mpi: Library, handle: Handle, request: &Request) -> Option<Status> {
    let Work::Receive(receive) = request.work else { return None };
    // SAFETY: it was a receive's until the call that has just returned.
    let status = unsafe { ignored::status_of(handle) }?;
    // SAFETY: it has been filled in.
    let fits = receive.matches(unsafe { mpi.source_and_tag(status.as_ptr() as usize) });
    let is_intact = request.is_persistent || state::with(|state| Some(state.has_one_caller()))?;
    (is_intact && (fits || request.is_doubtful)).then_some(status)
}

fn end(mpi: Library, handle: Handle, date: u64, outcome: Outcome) -> Option<()> {
    let request = state::with(|state| {
        let place = state.requests.as_of(handle, date)?;
        let kept = &mut state.requests.at(place)?.value;
        let request = Some(*kept).filter(|it| it.is_active)?;
        (kept.is_active, kept.is_doubtful, kept.number) = (false, false, None);
        if !request.is_persistent {
            state.requests.remove(place);
        }
        state.unnumbered_receives -= u32::from(request.is_unnumbered_receive());
        Some(request)
    })?;
    let found;
    let status = match outcome {
        Outcome::Status(status) => Some(status),
        Outcome::Ignored => {
            found = find_status(mpi, handle, &request);
            found.as_ref().map(|status| status.as_ptr() as usize)
        }
        Outcome::Failed => None,
    };
    let Some(status) = status else {
        // A send stays counted: Open MPI cancels none, and after an error nobody knows.
        let Work::Receive(receive) = request.work else { return None };
        return receive.end_unseen(request.number, request.is_doubtful);
    };
    if request.is_doubtful && mpi.was_cancelled(status)? {
        if let Work::Send(message) = request.work {
            message.count(-1);
        }
        return state::with(|state| request.number.map(|it| it.give_back(state)));
    }
    let Work::Receive(receive) = request.work else { return None };
    receive.arrive(mpi, request.number, status)
}
