//! A stopped thread's vector registers, as ptrace has them and as a signal frame does.
//!
//! ```text
//! | FPSIMD: status, control, v0-v31 | extra: &SVE, its size | end | SVE: length, z, p, ffr | end |
//! ```
//!
//! The last two are left out unless the thread has used SVE since its last system call.

use std::io;

use bytemuck::{Pod, Zeroable, bytes_of};

use crate::attach::Tracee;

const NT_ARM_SVE: i32 = 0x405;
const NT_ARM_SSVE: i32 = 0x40b;
const NT_ARM_GCS: i32 = 0x410;

/// A record starts with its kind and its size.
const fn head(magic: u32, bytes: usize) -> u64 {
    magic as u64 | (bytes as u64) << 32
}
const END: [u8; 16] = [0; _];

/// `struct user_fpsimd_state`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Simd {
    registers: [u64; 64],
    status_and_control: u64,
    _reserved: u64,
}

/// `struct user_sve_header`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct SveHeader {
    bytes: u32,
    _max_bytes: u32,
    vector_bytes: u16,
    _max_vector_bytes: u16,
    flags: u16,
    _reserved: u16,
}

impl SveHeader {
    /// `None` on a processor without the set, and while only [`Simd`] is in use.
    fn if_in_use(tracee: Tracee, set: i32) -> Option<Self> {
        let header: Self = tracee.registers(set).ok()?;
        (header.flags & 1 == 1 && header.bytes as usize > size_of::<Self>()).then_some(header)
    }
}

pub struct Vectors {
    simd: Simd,
    /// With the whole set, which starts with the header too.
    sve: Option<(SveHeader, Vec<u8>)>,
}

impl Vectors {
    /// Room in a frame for any processor's.
    pub const MAX_BYTES: usize = 10 << 10;
    /// The first word of the records in every frame.
    pub const FIRST_RECORD: u64 = head(0x4650_8001, size_of::<Simd>());

    pub fn read(tracee: Tracee) -> io::Result<Self> {
        if SveHeader::if_in_use(tracee, NT_ARM_SSVE).is_some() {
            return Err(io::Error::other("a thread is in SME's streaming mode"));
        } else if tracee.registers(NT_ARM_GCS).is_ok_and(|features: u64| features != 0) {
            return Err(io::Error::other("it has a hardware shadow stack"));
        }
        let whole = |it: SveHeader| tracee.register_bytes(NT_ARM_SVE, it.bytes as usize);
        let header = SveHeader::if_in_use(tracee, NT_ARM_SVE);
        let sve = header.zip(header.map(whole).transpose()?);
        Ok(Self { simd: tracee.registers(libc::NT_PRFPREG)?, sve })
    }

    pub fn write(&self, tracee: Tracee) -> io::Result<()> {
        match &self.sve {
            Some((_, set)) => tracee.set_register_bytes(NT_ARM_SVE, set),
            None => tracee.set_registers(libc::NT_PRFPREG, self.simd),
        }
    }

    /// For the end of a frame, at `address`.
    pub fn records(&self, address: u64) -> Vec<u8> {
        const EXTRA_BYTES: usize = 32;
        let start = [Self::FIRST_RECORD, self.simd.status_and_control];
        let mut records = [bytes_of(&start), bytes_of(&self.simd.registers)].concat();
        if let Some((header, set)) = &self.sve {
            let registers = &set[size_of::<SveHeader>()..];
            let sve = [head(0x5356_4501, 16 + registers.len()), header.vector_bytes.into()];
            let rest = [bytes_of(&sve), registers, &END].concat();
            let rest_at = address + (records.len() + EXTRA_BYTES + END.len()) as u64;
            let extra = [head(0x4558_5401, EXTRA_BYTES), rest_at, rest.len() as u64, 0];
            records.extend([bytes_of(&extra), &END, &rest].concat());
        } else {
            records.extend(END);
        }
        records
    }
}
