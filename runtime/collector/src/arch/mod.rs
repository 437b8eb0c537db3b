//! All that depends on the processor.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(test)]
pub mod verify;
mod waits;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use self::aarch64::*;
pub use self::waits::wait_reason;
#[cfg(target_arch = "x86_64")]
pub use self::x86_64::*;
