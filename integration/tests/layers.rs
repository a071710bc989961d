//! Imports run one way.

use crate::support::*;

/// A module of `src/` may use only those before it.
const ORDER: &str = "testing json metrics origin printable readable redact snap suggest unavailable log config confine settings query \
    host workers history checks tools fleet toolbox mcp http runtime cli fuzzing";

#[test]
fn no_module_uses_one_above_it() {
    let place = |name: &str| ORDER.split(' ').position(|module| module == name);
    let files = sh(concat!("cd '", env!("CARGO_MANIFEST_DIR"), "/src'; find * -name '*.rs' ! -name 'test*.rs'"));
    for file in files.lines().filter(|file| !["lib.rs", "main.rs"].contains(file)) {
        let own = place(file.split(['/', '.']).next().unwrap()).unwrap_or_else(|| panic!("{file} has no place"));
        let text = std::fs::read_to_string(format!("{}/src/{file}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        for path in
            text.split("#[cfg(test)]\nmod tests {").next().unwrap().replace("(in crate::", "").split("crate::").skip(1)
        {
            let group = path.strip_prefix('{').and_then(|group| group.split('}').next());
            let used = group.unwrap_or_else(|| path.split([':', ';']).next().unwrap());
            assert!(used.split(", ").all(|name| place(name).is_some_and(|at| at <= own)), "{file} uses {used}");
        }
    }
}
