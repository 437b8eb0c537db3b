//! Counters. Each is a class of one member, with an instance for each thread or host that has it.

use vtop_shared::ids::HostId;
use vtop_shared::profile::{Counter, CounterId};

use super::definitions::Definitions;
use super::encoding::Field::{self, Byte, Number};
use super::locations::{Hosts, Location};
use crate::export::names;
use crate::export::numbering::Numbering;

const MEMBER: u8 = 19;
const CLASS: u8 = 20;
const INSTANCE: u8 = 21;
const METRIC: u8 = 31;

const SINCE_THE_START: Field = Byte(0);
const AT_AN_INSTANT: Field = Byte(17);
const DOUBLE: Field = Byte(10);
const DECIMAL: Field = Byte(1);
const ASYNCHRONOUS: Field = Byte(2);
const ABSTRACT: Field = Byte(1);
const OF_A_LOCATION: Field = Byte(0);
const OF_A_TREE_NODE: Field = Byte(2);
const ONE_VALUE: Field = Byte(1);

/// What a value is about.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Extent {
    Location(u64),
    Host(HostId),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Metric {
    Class(CounterId),
    Instance { class: u64, recorder: u64, extent: Extent },
}

/// Classes and instances share their numbers.
#[derive(Default)]
pub struct Metrics(Numbering<Metric>);

impl Metrics {
    pub fn add(&mut self, to: &mut Location, at_ns: u64, of: (CounterId, Extent), value: f64) {
        let (class, _) = self.0.add(Metric::Class(of.0));
        let (instance, _) = self.0.add(Metric::Instance { class, recorder: to.id, extent: of.1 });
        let fields = [Number(instance), ONE_VALUE, DOUBLE, Number(value.to_bits())];
        to.file.put_long_event(at_ns, METRIC, &fields);
    }

    pub fn define(&self, definitions: &mut Definitions, hosts: &Hosts) {
        let mut members = 0;
        for (number, &metric) in self.0.iter() {
            match metric {
                Metric::Class(counter) => {
                    let member = Number(members);
                    members += 1;
                    define_member(
                        definitions,
                        member,
                        &names::counter(definitions.profile, counter),
                    );
                    definitions
                        .put(CLASS, &[Number(number), ONE_VALUE, member, ASYNCHRONOUS, ABSTRACT]);
                }
                Metric::Instance { class, recorder, extent } => {
                    let (kind, extent) = match extent {
                        Extent::Location(id) => (OF_A_LOCATION, Number(id)),
                        Extent::Host(host) => (OF_A_TREE_NODE, hosts.node(host)),
                    };
                    let fields = [Number(number), Number(class), Number(recorder), kind, extent];
                    definitions.put(INSTANCE, &fields);
                }
            }
        }
    }
}

fn define_member(definitions: &mut Definitions, id: Field, counter: &Counter) {
    let [name, group, unit] =
        [&counter.name, &counter.group, &counter.unit].map(|text| definitions.string(text));
    let (other, rusage) = (Byte(0), Byte(2));
    let kind = if counter.group == Counter::RUSAGE { rusage } else { other };
    let mode = if counter.is_level { AT_AN_INSTANT } else { SINCE_THE_START };
    let exponent = Number(0);
    definitions.put(MEMBER, &[id, name, group, kind, mode, DOUBLE, DECIMAL, exponent, unit]);
}
