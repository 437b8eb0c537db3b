//! Source files and lines.

use std::fs;

use super::{Built, load};

const HEADER: &str = "static inline int helper(int *n) {\n    return *n * 3;\n}\n";
const SOURCE: &str = "#include \"a.h\"

int
first(int *n)
{
    return helper(n) + 1;
}
int main(int n, char **arguments) { return first(&n); }
";

fn build(script: &str) -> Built {
    Built::new(&[("a.c", SOURCE), ("a.h", HEADER)], script)
}

#[test]
fn a_function_is_where_it_is_defined_whatever_it_starts_with() {
    let apart = "objcopy --only-keep-debug --compress-debug-sections out lines";
    let link = "objcopy --add-gnu-debuglink=lines out";
    for script in [
        "gcc -O2 -g a.c -o out",
        "gcc -O0 -gdwarf-4 a.c -o out",
        "clang -O2 -g a.c -o out",
        "gcc -O2 -g -gz a.c -o out",
        &format!("gcc -O2 -g a.c -o out; {apart}; strip out; {link}"),
        &format!("gcc -O2 -g a.c -o out; {apart}; strip -g out; {link}"),
    ] {
        let built = build(script);
        let module = load(&built.path());
        let first = super::named(&module, "first").offset;
        let source = module.source_of_function(first).expect(script);
        let file = fs::canonicalize(built.0.path().join("a.c")).unwrap();
        assert_eq!((fs::canonicalize(&source.file).unwrap(), source.line), (file, 4), "{script}");
        if script.contains("-O2") {
            let mut sources = (first..first + 8).filter_map(|at| module.source_at(at));
            assert!(sources.any(|it| it.to_string() == "a.h:2"), "{script}");
        }
    }
}

#[test]
fn a_file_without_lines_or_rewritten_since_gives_none() {
    let plain = build("gcc -O2 a.c -o out");
    assert_eq!(load(&plain.path()).source_of_function(plain.address("first")), None);

    let built = build("gcc -O2 -g a.c -o out; sed -i '1i\\\\' a.c; gcc -O2 -g a.c -o new");
    let (module, first) = (load(&built.path()), built.address("first"));
    built.run("cat new > out; touch -d tomorrow out");
    assert_eq!(module.source_of_function(first), None);
}

#[test]
fn the_next_run_finds_a_line_in_the_cache() {
    let (built, cache) = (build("gcc -O2 -g a.c -o out"), tempfile::tempdir().unwrap());
    let (path, first) = (built.path(), built.address("first"));
    let run = |cache: Option<&std::path::Path>| {
        let modules = super::Modules::new(cache.map(Into::into), Default::default(), true);
        let module = modules.load(fs::File::open(&path).unwrap(), &path, None).unwrap();
        let line = module.source_of_function(first).map(|source| source.line);
        modules.close();
        line
    };
    assert_eq!(run(Some(cache.path())), Some(4));
    // The same file by all appearances, but for debug data that cannot be read.
    built.run("cp -p out was; LC_ALL=C sed -i 's/debug_info/debug_none/' out; touch -r was out");
    assert_eq!([run(None), run(Some(cache.path()))], [None, Some(4)]);
    built.run("touch -d tomorrow out");
    assert_eq!(run(Some(cache.path())), None);
}
