//! The skill, against the binary that carries it.

use std::fs;

use super::*;

fn skill() -> String {
    succeeds(fleetmind().args(["skill", "print"]))
}

#[test]
fn it_is_small_and_names_every_core_tool_and_no_unknown_one() {
    let skill = skill();
    assert!(skill.starts_with("---\nname: fleetmind\ndescription: ") && skill.len() < 6000, "{} bytes", skill.len());
    let names: Vec<&str> = TOOLS.iter().map(|tool| tool["name"].as_str().unwrap()).collect();
    let quoted: Vec<&str> = skill.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').collect();
    assert_eq!(
        core_tools(&Daemon::start(&[])).iter().find(|name| !quoted.contains(&name.as_str())),
        None,
        "skill/SKILL.md does not say what this tool is for"
    );
    let looks_like_a_tool =
        |word: &&&str| ["list_", "read_", "check_", "boot_"].iter().any(|prefix| word.starts_with(prefix));
    assert_eq!(quoted.iter().filter(looks_like_a_tool).find(|word| !names.contains(word)), None);
}

#[test]
fn every_command_that_it_shows_runs_and_every_flag_exists() {
    let skill = skill();
    let commands: Vec<&str> = skill.lines().filter_map(|line| line.strip_prefix("fleetmind ")).collect();
    assert!(commands.len() > 10);
    enter_namespaces();
    let _daemon = Daemon::spawn(fleetmind().env("FLEETMIND_TOKEN", TOKEN));
    for command in commands {
        assert_eq!(command.contains("fleet_query"), command.contains("--url"), "{command}");
        let status = sh(&format!(
            "FLEETMIND_TOKEN={TOKEN} FLEETMIND_CONFIG=/dev/null {BINARY} {command} >/dev/null && echo 0 || echo $?"
        ));
        assert!(status == "0" || (status == "2" && command.contains("--exit-on")), "{command}: {status}");
    }
    let usage = ["call", "check", "targets"].map(|command| succeeds(fleetmind().args([command, "--help"]))).concat();
    let words = skill.split(|c: char| !c.is_ascii_lowercase() && c != '-');
    words.filter(|word| word.starts_with("--") && word.len() > 3).for_each(|flag| assert_contains(&usage, flag));
}

#[test]
fn installing_again_mends_a_copy_and_changes_nothing_else() {
    let home = Tree::new();
    let install = |more: &[&str]| {
        succeeds(fleetmind().env("HOME", home.root()).current_dir(home.root()).args(["skill", "install"]).args(more))
    };
    let contents =
        |directory: &str| sh(&format!("cd {}/{directory}; find . -type f | sort | xargs sha256sum", home.root()));
    install(&[]);
    let first = contents(".claude/skills/fleetmind");
    assert_eq!(fs::read_to_string(home.path(".claude/skills/fleetmind/SKILL.md")).unwrap().trim_end(), skill());
    let links: Vec<String> =
        skill().split("](").skip(1).map(|rest| rest.split(')').next().unwrap().to_owned()).collect();
    assert!(links.len() + 1 == first.lines().count() && links.iter().all(|link| first.contains(link)), "{first}");
    fs::write(home.path(".claude/skills/fleetmind/references/tools.md"), "stale").unwrap();
    install(&[]);
    install(&["--dir", "."]);
    assert_eq!([contents(".claude/skills/fleetmind"), contents("fleetmind")], [first.clone(), first]);
    assert_contains(
        fails(fleetmind().args(["skill", "install", "--dir", "/dev/null"])),
        "cannot write /dev/null/fleetmind",
    );
}

#[test]
fn the_committed_references_are_current() {
    for (reference, page) in [("modules", "check-modules"), ("config-schema", "config")] {
        let committed = fs::read_to_string(format!("{}/docs/{page}.md", env!("CARGO_MANIFEST_DIR"))).unwrap();
        assert!(
            committed.trim_end() == succeeds(fleetmind().args(["skill", "print", reference])),
            "docs/{page}.md has drifted; run `just docs`"
        );
    }
}
