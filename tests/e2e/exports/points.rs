//! The points of a real MPI job that uses the user API.

use serde_json::json;

use super::*;
use crate::harness::Mpi;

#[test]
fn a_real_job_has_its_messages_markers_samples_and_tasks_in_both_timelines() {
    let (sandbox, mpi) = (Sandbox::new(), Mpi::OpenMpi4);
    let job = mpi.launch(2, &[&mpi.compile("-g -I../../assets/include mpi/annotated.c")]);
    sandbox.record(&["--all"], "trace", &Vec::from_iter(job.iter().map(String::as_str))).succeed();
    let run = Recorded { report: sandbox.report("trace"), sandbox };
    let sent = &run.report.json["messages"][0];
    assert_eq!(sent, &json!({"from": 0, "to": 1, "count": 20, "bytes": 240}));

    run.export("otf2", "");
    let archive = run.archive();
    for line in ["MpiSend rank 0 back 0 tag 4", "MpiRecv rank 1 back 1 tag 4"] {
        assert_eq!(
            archive.traffic[line],
            json!([sent["count"], sent["bytes"]]),
            "{}",
            archive.traffic
        );
    }
    assert_eq!(
        archive.traffic["ALLREDUCE rank 1 back None from MPI_Allreduce sent 4"],
        json!([1, 4]),
        "{}",
        archive.traffic
    );
    assert_eq!(archive.counters["residual () of rank 1"].as_array().unwrap().len(), 20);
    assert!(
        archive.kinds["add"].as_str().unwrap().ends_with("annotated.c:9"),
        "{}",
        archive.kinds["add"]
    );

    run.sandbox.shell("rm -r out").succeed();
    run.export("perfetto", "");
    let answers = run.query([
        "select count(*) from flow join slice on slice.id = slice_out where category = 'message'",
        "select count(*) from flow join slice on slice.id = slice_in \
            join slice task on task.id = slice.parent_id where task.name = 'child'",
        "select count(*) from slice where category = 'marker' and name = 'converged'",
        "select count(*) from counter join counter_track on track_id = counter_track.id where name = 'residual'",
    ]);
    assert_eq!(answers, [40, 2, 2, 40].map(|count| json!(count)));
}
