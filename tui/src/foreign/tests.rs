use super::*;

fn variables(apex_file: &str, line: &str) -> Variables {
    let pairs = line.split(';').filter_map(|pair| pair.split_once('='));
    Variables::new(apex_file.as_bytes(), pairs.map(|(name, value)| (name.into(), value.into())))
}

fn words(line: &str, given: &[&str]) -> anyhow::Result<String> {
    let given = given.iter().map(|&word| word.into()).collect();
    Ok(variables("", line).translate()?.complete(given)?.join(" "))
}

fn notices(line: &str) -> Vec<String> {
    variables("", line).translate().unwrap().notices.into_iter().map(|it| it.0).collect()
}

#[test]
fn variables_become_options() {
    for (line, expected) in [
        ("VT_FILTER_SPEC=${TOP}/f;VT_GROUPS_SPEC=$TOP/g;TOP=/a", "--filter=/a/f --groups=/a/g"),
        ("VT_MAX_STACK_DEPTH=0;VT_MODE=stat:Trace;VT_MAX_FLUSHES=0;VT_FILTER_SPEC=", ""),
        ("VT_MAX_STACK_DEPTH=7;VT_MODE=STAT", "--max-depth=7 --budget=1048576"),
        ("VT_BUFFER_SIZE=2m;VT_MAX_FLUSHES=3", "--budget=6291456"),
        ("VT_METRICS=!PAPI_TOT_CYC,cs;VT_METRICS_SEP=,", "--counters=PAPI_TOT_CYC --counters=cs"),
        ("VT_MPITRACE=on;VT_OMPTRACE=TRUE", "--exclude=group:MPI"),
        ("VT_GPUTRACE=No;VT_CUDATRACE=no", "--gpu=off"),
        ("VT_GPUTRACE=cuda,kernel", ""),
        ("APEX_SUSPEND=true;APEX_DISABLE=0", ""),
        ("APEX_SUSPEND=1;APEX_DISABLE=02", "--paused"),
    ] {
        assert_eq!(words(line, &[]).unwrap(), expected, "{line}");
    }
}

#[test]
fn an_option_of_vtops_own_wins() {
    let line = "VT_MAX_STACK_DEPTH=7;VT_PLUGIN_CNTR_METRICS=A_b;VT_MPITRACE=no";
    let all = words(line, &["--max-depth=2", "--exclude=f"]).unwrap();
    assert_eq!(all, "--max-depth=2 --exclude=f --exclude=group:MPI --plugins=A_b");
}

#[test]
fn a_bad_value_is_blamed_on_its_variable() {
    for line in ["VT_MAX_STACK_DEPTH=deep", "VT_PLUGIN_CNTR_METRICS=Power", "VT_MAX_FLUSHES=2KM"] {
        let error = words(line, &[]).unwrap_err().to_string();
        assert!(error.starts_with(line.split('=').next().unwrap()), "{error}");
    }
}

#[test]
fn only_what_makes_a_difference_is_named() {
    assert_eq!(notices("VT_ROOT=/opt;VT_IOTRACE=yes;APEX_OTF2=0;VT_RUSAGE=all"), [""; 0]);
    assert_eq!(notices("VT_GPUTRACE=yes"), [""; 0]);
    let named = notices("VT_UNIFY=no;VT_IOTRACE=no;VT_DYN_SHLIBS=a");
    assert_eq!(named, ["VT_DYN_SHLIBS, VT_IOTRACE, VT_UNIFY have no effect under vtop."]);
    assert!(notices("VT_METRICS=PAPI_FP_OPS")[0].starts_with("PAPI_FP_OPS of VT_METRICS"));
}

#[test]
fn apexs_file_fills_in_however_it_was_saved() {
    let file =
        "\u{feff}APEX_SUSPEND=1\r\n\r\n\tAPEX_OTF2=1 APEX_DISABLE=1 # APEX_VERBOSE=1\r\nHOME=/";
    let all = variables(file, "APEX_DISABLE=0").0;
    let all: Vec<_> = all.iter().map(|(name, value)| format!("{name}={value}")).collect();
    assert_eq!(all, ["APEX_DISABLE=0", "APEX_OTF2=1", "APEX_SUSPEND=1"]);
}
