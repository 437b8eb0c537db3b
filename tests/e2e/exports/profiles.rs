//! The formats that hold figures: TAU, folded stacks and the call graph.

use serde::Deserialize;
use serde_json::{Value, json};

use super::*;

#[derive(Debug, Deserialize)]
struct CallPath {
    path: Vec<String>,
    calls: u64,
    self_ns: u64,
    total_ns: u64,
}

#[test]
fn hatchet_reads_the_call_paths_of_all_threads() {
    let run = Recorded::fully_timed();
    run.export("tau", "");
    let paths: Vec<CallPath> = run.read_with_python("read_tau.py", "out");
    let awkward = AWKWARD_SHOWN.replace('"', r"\x22").replace("=>", r"=\x3e");
    for (shown, name) in
        [("solve", "solve"), ("step", "step"), ("descend", "descend"), (&awkward, AWKWARD)]
    {
        let ending = || paths.iter().filter(|it| it.path.last().unwrap() == shown);
        let region = run.report.region(name);
        assert_eq!(Some(ending().map(|it| it.calls).sum()), region.calls, "{name} in {paths:?}");
    }
    let solve =
        paths.iter().find(|it| it.path.ends_with(&["main".into(), "solve".into()])).unwrap();
    assert_eq!(solve.total_ns, run.report.region("solve").total_ns);
    assert!(solve.self_ns < solve.total_ns);
    assert!(run.text("out/profile.0.0.1").contains("<value>&lt;t&gt; &#35;\"&amp;</value>"));
}

#[test]
fn tau_has_the_exact_count_of_thinned_calls() {
    let run = Recorded::thinned();
    run.export("tau", "");
    let file = run.text("out/profile.0.0.0");
    let step = file.lines().find(|line| line.starts_with("\"step\" ")).unwrap();
    assert!(step.starts_with("\"step\" 5000000 ") && step.contains("VTOP_ESTIMATED"), "{step}");
    assert!(file.contains("times are partly estimates"));
    let rows = file.lines().filter(|line| line.contains(" GROUP=")).count();
    assert!(file.starts_with(&format!("{rows} templated_functions")));
}

#[test]
fn folded_stacks_have_the_self_times_of_the_call_tree() {
    let run = Recorded::fully_timed();
    let folded = run.export_command("folded", "-o -").succeed();
    let lines = || folded.lines().map(|line| line.rsplit_once(' ').unwrap());
    let under = |name: &str| -> u64 {
        let holding = lines().filter(|(stack, _)| stack.split(';').any(|it| it == name));
        holding.map(|(_, ns)| ns.parse::<u64>().unwrap()).sum()
    };
    let (ns, total_ns) =
        (under(&AWKWARD_SHOWN.replace(';', r"\x3b")), run.report.region(AWKWARD).total_ns);
    // A sample can move more time to a callee than its caller had, and no line is negative.
    assert!((total_ns..total_ns + 5_000_000).contains(&ns), "{total_ns} in {folded}");
    assert!(lines().any(|(stack, _)| stack.contains("main;solve")), "{folded}");
}

/// The lines of text that Graphviz draws for an object.
fn drawn(object: &Value) -> Vec<&str> {
    object["_ldraw_"].as_array().unwrap().iter().filter_map(|op| op["text"].as_str()).collect()
}

impl Recorded {
    fn regions_but_loops(&self) -> usize {
        self.report.json["regions"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["group"] != "Loop")
            .count()
    }

    #[track_caller]
    fn graph(&self, options: &str) -> Value {
        self.export("dot", options);
        let laid_out = self.sandbox.command(&["dot", "-Tjson", "out"]).run();
        assert!(laid_out.status == 0 && laid_out.stderr.is_empty(), "{laid_out}");
        serde_json::from_str(&laid_out.stdout).unwrap()
    }
}

#[test]
fn graphviz_draws_the_calls_between_regions() {
    let run = Recorded::fully_timed();
    let graph = run.graph("--top 1000");
    let nodes = graph["objects"].as_array().unwrap();
    assert_eq!(nodes.len(), run.regions_but_loops());
    let node = |name| nodes.iter().find(|node| drawn(node)[0] == name).expect(name);
    let edge = |caller, callee| {
        let ends = json!([node(caller)["_gvid"], node(callee)["_gvid"]]);
        let mut edges = graph["edges"].as_array().unwrap().iter();
        drawn(edges.find(|edge| json!([edge["tail"], edge["head"]]) == ends).unwrap())
    };
    assert_eq!(drawn(node("step"))[3], "30,000 calls");
    assert_eq!(edge("solve", "step")[0], "30,000×");
    assert_eq!(edge("descend", "descend"), ["300×"]);
    assert!(!run.text("out").contains("~0×"), "a sampled call has no count");
    assert_eq!(edge("helper", AWKWARD_SHOWN)[0], "1×");
}

#[test]
fn a_pruned_graph_says_what_it_lacks() {
    let run = Recorded::thinned();
    let graph = run.graph("--top 3");
    assert_eq!(graph["objects"].as_array().unwrap().len(), 3);
    let caption = drawn(&graph).join(" ");
    let pruned = format!("{} lighter regions left out", run.regions_but_loops() - 3);
    assert!(caption.contains(&pruned) && caption.contains("calls were timed"), "{caption}");
}
