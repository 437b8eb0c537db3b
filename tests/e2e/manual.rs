//! The README and `docs/`, against the files that they link to and the binary that they describe.

use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::{Run, Sandbox};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn pages() -> Vec<PathBuf> {
    let root = Path::new(ROOT);
    fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn read(page: &Path) -> String {
    fs::read_to_string(page).unwrap()
}

/// The file of each link within the repository, and the heading, which may be empty.
fn links(page: &Path) -> Vec<(PathBuf, String)> {
    let text = read(page);
    let targets = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
    let link = |target: &str| {
        let (file, heading) = target.split_once('#').unwrap_or((target, ""));
        (if file.is_empty() { page.into() } else { page.with_file_name(file) }, heading.into())
    };
    targets.filter(|target| !target.contains("://")).map(link).collect()
}

fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
    words.chars().filter(|&it| it.is_alphanumeric() || "-_".contains(it)).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let outer = ["README.md", "CHANGELOG.md"].map(|name| Path::new(ROOT).join(name));
    for page in pages().iter().chain(&outer) {
        for (file, heading) in links(page) {
            let is_it = |line: &str| line.starts_with('#') && anchor(line) == heading;
            let is_there = file.exists() && (heading.is_empty() || read(&file).lines().any(is_it));
            assert!(is_there, "{} links to {}#{heading}", page.display(), file.display());
        }
    }
}

#[test]
fn the_readme_lists_every_page() {
    let links = links(&Path::new(ROOT).join("README.md"));
    for page in pages() {
        assert!(links.iter().any(|(file, _)| *file == page), "it lacks {}", page.display());
    }
}

#[test]
fn every_command_option_and_variable_is_described() {
    let (sandbox, manual) = (Sandbox::new(), String::from_iter(pages().iter().map(|it| read(it))));
    let words = |text: &str| -> Vec<String> {
        text.split(|it: char| !it.is_alphanumeric() && !"-_".contains(it)).map(Into::into).collect()
    };
    let (described, overview) = (words(&manual), sandbox.vtop(&["--help"]).succeed());
    let rows = overview.lines().skip_while(|&line| line != "Commands:").skip(1);
    let commands = Vec::from_iter(rows.map_while(|row| row.split_whitespace().next()));
    assert!(commands.contains(&"record"), "{overview}");
    for command in commands.into_iter().filter(|&command| command != "help") {
        assert!(manual.contains(&format!("`vtop {command}")), "no page has {command}");
        for word in words(&sandbox.vtop(&[command, "--help"]).succeed()) {
            let is_name = word.starts_with("--") && word != "--help" || word.starts_with("VTOP_");
            assert!(!is_name || described.contains(&word), "no page has {word} of {command}");
        }
    }
}
