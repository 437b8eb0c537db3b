//! Questions that only the collector can answer. The thread waits, on vtop's time.

use core::ffi::CStr;

use vtop_abi::message::kind;
use vtop_abi::user::{Answer, Verb};

use crate::link::Link;
use crate::probe::{self, Stall};
use crate::thread::SignalsBlocked;
use crate::{descriptors, process};

/// `None` unless the answer is yes.
pub fn ask(verb: Verb, detail: u64, text: &[u8]) -> Option<Answer> {
    let area = probe::area().map(|(_, area)| area);
    process::control().filter(|_| process::is_following())?;
    let (_blocked, _stall) = (SignalsBlocked::new(), Stall::begin(area));
    let (answer, _) = descriptors::with_two_spare(|| {
        let link = Link::connect()?;
        link.send(kind::ASK, verb as u64, detail, text, None)?;
        link.receive::<Answer>()
    })??;
    (answer.is_yes != 0).then_some(answer)
}

pub fn text_of(answer: &Answer) -> &CStr {
    CStr::from_bytes_until_nul(&answer.text).unwrap_or_default()
}
