//! No call is ever displaced here, so a plan has no stand-ins for one.

use core::convert::Infallible;

use vtop_abi::plan::Plan;

pub struct StandIn {
    none: Infallible,
    pub address: u64,
    pub call: u64,
}

pub fn stand_ins(_: &Plan<'_>) -> impl Iterator<Item = StandIn> {
    core::iter::empty()
}

impl StandIn {
    pub fn bypass(&self, _: &mut [u8], _: u64) -> Option<()> {
        match self.none {}
    }
}
