//! The statuses that Open MPI cannot be asked for without changing a call's result.
//!
//! A request's handle is the address of an `ompi_request_t`, which holds its status. A finished one
//! goes to a free list, and keeps that status until MPI uses it again.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use vtop_abi::mpi::Query;

use super::library::{Handle, Library, Status};

/// Where `req_type` is, unless Open MPI was built for debugging. `req_status` is a word further.
const TYPE_AT: usize = 56;
const STATUS_AT: usize = TYPE_AT + 8;
const TYPE_OF_MESSAGE: i32 = 0;
const TYPE_OF_NULL: i32 = 5;

static IS_LAYOUT_KNOWN: AtomicBool = AtomicBool::new(false);

/// Checks the layout on `MPI_REQUEST_NULL`, whose status has both wildcards and nothing else.
pub fn prepare(mpi: Library) {
    let is_possible = mpi.is_open_mpi() && mpi.has(Query::RequestFromFortran);
    let null = is_possible.then(|| mpi.call(Query::RequestFromFortran, [0])).flatten();
    let expected = [mpi.constants.any_source, mpi.constants.any_tag, 0, 0, 0, 0];
    // SAFETY: predefined handles are padded to far more than this.
    let is_known =
        null.is_some_and(|null| null != 0 && unsafe { read(null) } == (TYPE_OF_NULL, expected));
    IS_LAYOUT_KNOWN.store(is_known, Relaxed);
}

/// # Safety
/// `request` must be or have been one of Open MPI's.
unsafe fn read(request: usize) -> (i32, [i32; 6]) {
    // SAFETY: as the caller promises. Its free lists never shrink.
    unsafe {
        let kind = ((request + TYPE_AT) as *const i32).read_volatile();
        (kind, ((request + STATUS_AT) as *const [i32; 6]).read_volatile())
    }
}

/// The status of a message that this thread has just completed, and that has succeeded. Another
/// thread may have used the request since.
///
/// # Safety
/// `request` must have been that of a message until then.
pub unsafe fn status_of(request: Handle) -> Option<Status> {
    IS_LAYOUT_KNOWN.load(Relaxed).then_some(())?;
    // SAFETY: as the caller promises.
    let (kind, fields @ [_, _, error, ..]) = unsafe { read(request as usize) };
    let [a, b, c] = bytemuck::cast(fields);
    (kind == TYPE_OF_MESSAGE && error == 0).then_some(Status::new([a, b, c, 0]))
}
