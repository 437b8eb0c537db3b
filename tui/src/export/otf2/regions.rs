//! The definitions of regions. Viewers colour by their group, and analyses go by their role.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use vtop_shared::ids::RegionId;
use vtop_shared::profile::{Region, Row};

use super::MAX_MEMBERS;
use super::definitions::{Definitions, Members, NO_FLAGS, OBSOLETE, Paradigm};
use super::encoding::Field::{Byte, Number};
use crate::export::names;
use crate::export::numbering::Numbering;

const REGION: u8 = 15;

#[derive(Clone, Copy)]
enum Role {
    Function = 1,
    Barrier = 15,
    OneToAll = 23,
    AllToOne,
    AllToAll,
    OtherCollective,
    PointToPoint = 28,
    OneSided,
}

/// A region's description has its exact count.
pub fn define(definitions: &mut Definitions, regions: &Numbering<RegionId>, rows: &[Row]) {
    let (profile, lost) = (definitions.profile, Region::default());
    let rows: FxHashMap<_, _> = rows.iter().map(|row| (row.id, row)).collect();
    let mut groups = BTreeMap::<&str, Vec<_>>::new();
    for (number, id) in regions.iter() {
        let region = profile.regions.get(id).unwrap_or(&lost);
        let name = definitions.string(profile.region_name(*id));
        let about =
            definitions.string(&rows.get(id).map(|it| names::calls(it)).unwrap_or_default());
        // Without debug information, the module is the closest thing to a file.
        let (file, line) =
            region.source.as_ref().map_or((&region.module, 0), |it| (&it.file, it.line));
        let (number, file, line) = (Number(number), definitions.string(file), Number(line.into()));
        let (role, paradigm) =
            (Byte(role(&region.name) as u8), Byte(paradigm(&region.group) as u8));
        definitions.put(
            REGION,
            &[number, name, about, OBSOLETE, file, line, line, name, role, paradigm, NO_FLAGS],
        );
        groups.entry(&region.group).or_default().push(number);
    }
    for (name, all) in groups.into_iter().filter(|(name, _)| !name.is_empty()) {
        for members in all.chunks(MAX_MEMBERS) {
            definitions.group(name, (Members::Regions, paradigm(name)), members);
        }
    }
}

fn paradigm(group: &str) -> Paradigm {
    match group {
        "MPI" => Paradigm::Mpi,
        "CUDA" | "GPU" | "GPU memory" => Paradigm::Cuda,
        "User" => Paradigm::User,
        _ if group.starts_with("OMP") || group == "OpenMP" => Paradigm::OpenMp,
        _ => Paradigm::Compiler,
    }
}

pub fn is_collective(name: &str) -> bool {
    !matches!(role(name), Role::Function | Role::PointToPoint | Role::OneSided)
}

/// By the names that the MPI standard gives.
fn role(name: &str) -> Role {
    let Some(call) = name.strip_prefix("MPI_") else { return Role::Function };
    let call = call.trim_end_matches("_c").trim_end_matches("_init").to_ascii_lowercase();
    match call.strip_prefix('i').unwrap_or(&call) {
        "barrier" => Role::Barrier,
        "bcast" | "scatter" | "scatterv" => Role::OneToAll,
        "gather" | "gatherv" | "reduce" => Role::AllToOne,
        "allgather"
        | "allgatherv"
        | "allreduce"
        | "alltoall"
        | "alltoallv"
        | "alltoallw"
        | "reduce_scatter"
        | "reduce_scatter_block" => Role::AllToAll,
        "scan" | "exscan" => Role::OtherCollective,
        "send" | "bsend" | "rsend" | "ssend" | "recv" | "mrecv" | "sendrecv"
        | "sendrecv_replace" => Role::PointToPoint,
        "put" | "get" | "accumulate" | "get_accumulate" | "rput" | "rget" | "raccumulate"
        | "rget_accumulate" | "fetch_and_op" | "compare_and_swap" => Role::OneSided,
        _ => Role::Function,
    }
}
