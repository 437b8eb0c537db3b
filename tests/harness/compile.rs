//! Builds the test programs, each once for a given command line and source text.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, fs::File};

use super::Run;
use super::processor::{processor, retarget};

const INCLUDED: [&str; 5] =
    ["check.h", "cuda/double.h", "$ARCH/function.inc", "$ARCH/entries.h", "$ARCH/stepping.h"];

fn programs() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs")
}

/// The path of a file in `tests/programs`.
pub fn source(name: &str) -> String {
    programs().join(name).into_os_string().into_string().unwrap()
}

/// Runs a compiler's command line, such as `gcc -O2 steps.c`, in `tests/programs`, and returns the
/// path of what it built, which is named after the first source file. Warnings are errors. `$ARCH`
/// is the processor's directory.
pub fn compile(line: &str) -> String {
    compile_words(&line.split_whitespace().collect::<Vec<_>>())
}

/// The same for a command line with paths in it, which may hold spaces.
pub fn compile_words(words: &[&str]) -> String {
    let (compiler, words) = (words[0], retarget(words));
    let sources: Vec<_> =
        words[1..].iter().map(|word| programs().join(word)).filter(|path| path.is_file()).collect();
    let name = sources.first().and_then(|path| path.file_stem()).expect("a source file is named");

    let mut hasher = DefaultHasher::new();
    words.hash(&mut hasher);
    let included = INCLUDED.map(|name| programs().join(name.replace("$ARCH", processor())));
    for source in sources.iter().chain(&included) {
        fs::read(source).unwrap().hash(&mut hasher);
    }
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{:x}", hasher.finish()));
    fs::create_dir_all(&directory).unwrap();
    let lock = File::create(directory.join("lock")).unwrap();
    lock.lock().unwrap();

    let (built, done) = (directory.join(name), directory.join("done"));
    if !done.exists() {
        let mut command = Command::new(&words[0]);
        command.current_dir(programs());
        match compiler {
            "go" => command.args([&words[1], "-o"]).arg(&built).args(&words[2..]),
            "rustc" => {
                command.args(["--edition=2024", "-Dwarnings", "-o"]).arg(&built).args(&words[1..])
            }
            _ => command
                .args(["-Wall", "-Wextra", "-Werror", "-I.", "-o"])
                .arg(&built)
                .args(&words[1..]),
        };
        if compiler == "gfortran" {
            command.arg("-J").arg(&directory);
        }
        command.succeed();
        File::create(done).unwrap();
    }
    built.into_os_string().into_string().unwrap()
}
