//! Stand-ins: calls that a plan writes into the bytes of a displaced call, for its stub to jump to.

use vtop_abi::plan::Plan;

const JMP: u8 = 0xe9;

/// A stub's jump to a stand-in. The registers are then as they were at the displaced call.
pub struct StandIn {
    jump_end: usize,
    /// Its own address in the module, and that of the call.
    pub address: u64,
    pub call: u64,
}

/// No other jump follows the `pop` that ends the same instruction's `push`.
pub fn stand_ins<'a>(plan: &'a Plan<'a>) -> impl Iterator<Item = StandIn> + 'a {
    plan.origins.stubs.windows(2).filter_map(|pair| {
        let [pushed, popped] = pair else { return None };
        if (pushed.span_offset, pushed.pushed_bytes, popped.pushed_bytes)
            != (popped.span_offset, 8, 0)
        {
            return None;
        }
        let &[JMP, a, b, c, d] = plan.code.get(popped.at as usize..)?.first_chunk()? else {
            return None;
        };
        let jump_end = popped.at + 5;
        let address = jump_end.wrapping_add(u32::from_le_bytes([a, b, c, d]));
        let call = plan.span.start + u64::from(popped.span_offset);
        // The distance is kept in 32 bits, and a stand-in is at or after the start of its call.
        let address = call + u64::from(address.wrapping_sub(call as u32));
        Some(StandIn { jump_end: jump_end as usize, address, call })
    })
}

impl StandIn {
    /// Makes the jump in `stubs`, which are in their place, lead to the call itself.
    pub fn bypass(&self, stubs: &mut [u8], bias: u64) -> Option<()> {
        let from = stubs.as_ptr() as u64 + self.jump_end as u64;
        let field = stubs.get_mut(..self.jump_end)?.last_chunk_mut()?;
        *field = (bias.wrapping_add(self.call).wrapping_sub(from) as u32).to_le_bytes();
        Some(())
    }
}
