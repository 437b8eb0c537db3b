//! Folded stacks: each call path and its self time in nanoseconds, summed over all threads.

use std::io;

use vtop_shared::profile::{Scope, Tree};

use super::Output;
use super::names::{self, Lineage};
use super::subject::Subject;

pub fn write(subject: &mut Subject, out: &mut Output) -> io::Result<()> {
    let (tree, mut lineage) = (Tree::new(&subject.profile, Scope::All), Lineage::default());
    for (node, _) in tree.walk(&subject.rows) {
        let name = names::without(subject.profile.region_name(node.region), &[";"]);
        let stack = lineage.visit(node.depth, name);
        if node.self_ns > 0 {
            writeln!(out, "{} {}", stack.join(";"), node.self_ns)?;
        }
    }
    Ok(())
}
