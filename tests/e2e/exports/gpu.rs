//! A GPU's streams, the flows that lead to them, and NVTX's marks.

use serde_json::json;

use super::Recorded;
use crate::gpu::{Machine, build};
use crate::harness::{Run, Sandbox};

#[test]
fn streams_have_their_kernels_and_the_flows_from_their_launches() {
    let machine = Machine::new(13);
    let report = machine.run(&mut machine.record(&[]), "axpy 500 2 graph 20 100 sync 0 0", 0);
    let run = Recorded { sandbox: machine.sandbox, report };
    run.export("perfetto", "");
    let found = run.query([
        "select json_array(count(*), round(sum(dur), -4)) from slice join track on track_id = track.id \
         where track.name like 'gpu0 s7%' and slice.name in ('left', 'right')",
        "select count(*) from flow join slice a on slice_out = a.id join slice b on slice_in = b.id \
         join slice o on a.parent_id = o.id join slice i on b.parent_id = i.id \
         where o.name = 'cuLaunchKernel' and i.name like 'axpy%' and o.ts <= i.ts + 1000",
    ]);
    assert_eq!([&found[0][0], &found[1]], [40, 500]);
    assert!((found[0][1].as_f64().unwrap() - 3e6).abs() < 5e4, "{found:?}");

    std::fs::remove_file(run.sandbox.path("out")).unwrap();
    run.export("otf2", "");
    run.archive();
    let definitions = run.sandbox.command(&["otf2-print", "-G", "out/traces.otf2"]).succeed();
    let is_stream =
        |line: &str| line.contains("\"gpu0 s7\"") && line.contains("ACCELERATOR_STREAM");
    assert!(definitions.lines().any(is_stream), "{definitions}");
}

#[test]
fn nvtx_marks_are_markers() {
    let sandbox = Sandbox::new();
    sandbox.record(&[], "trace", &[&build(13, &["cuda/nvtx.c"])]).succeed();
    let run = Recorded { report: sandbox.report("trace"), sandbox };
    run.export("perfetto", "");
    let [marks] = run.query(["select json_group_array(name) from slice where category = 'marker'"]);
    assert_eq!(marks, json!(["first mark", "second mark", "ascii", "registered"]));
}
