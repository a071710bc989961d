//! Imports run one way.

use crate::support::*;

/// A module of `src/` may use only those before it.
const LAYERS: &str =
    "testing text answer config platform query helper host workers logs history checks auth fleet tools server app";

#[test]
fn no_module_uses_one_above_it() {
    let place = |name: &str| LAYERS.split(' ').position(|module| module == name);
    let files = sh(concat!("cd '", env!("CARGO_MANIFEST_DIR"), "/src'; find * -name '*.rs'"));
    for file in files.lines().filter(|file| !["lib.rs", "main.rs"].contains(file)) {
        let own = place(file.split(['/', '.']).next().unwrap()).unwrap_or_else(|| panic!("{file} has no place"));
        let text = std::fs::read_to_string(format!("{}/src/{file}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        for path in text.replace("(in crate::", "").split("crate::").skip(1) {
            let group = path.strip_prefix('{').and_then(|group| group.split('}').next());
            let used = group.unwrap_or_else(|| path.split([':', ';']).next().unwrap());
            assert!(used.split(", ").all(|name| place(name).is_some_and(|at| at <= own)), "{file} uses {used}");
        }
        // Climbing to the crate's root would get round the rule.
        let climbs = "super::".repeat(file.trim_end_matches("/mod.rs").split('/').count());
        assert!(!text.contains(&format!("\nuse {climbs}")), "{file} reaches another layer through super");
    }
}

#[test]
fn at_most_four_files_lie_at_the_top() {
    let files = sh(concat!("cd '", env!("CARGO_MANIFEST_DIR"), "/src'; ls *.rs"));
    assert!(files.lines().count() <= 4, "{files}");
}
