//! `fleetmind skill`. The references are made from the registries, so they are always this binary's own.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Subcommand;

use super::{check_reference, output, reference, source_reference};
use crate::platform::snap::Snap;
use crate::text::printable;
use crate::tools;

const SKILL: &str = include_str!("../../../skill/SKILL.md");

#[derive(Subcommand)]
pub enum Command {
    /// Write the skill and its references, replacing an earlier copy
    Install {
        /// It goes in DIR/fleetmind [default: ~/.claude/skills]
        #[arg(long, value_name = "DIR")]
        dir: Option<PathBuf>,
    },
    /// Print SKILL.md, or one of its references
    Print {
        #[arg(value_parser = REFERENCES)]
        reference: Option<String>,
    },
}

const REFERENCES: [&str; 4] = ["tools", "sources", "modules", "config-schema"];

fn text_of(reference: &str) -> String {
    match reference {
        "tools" => reference::for_skill(tools::registry()),
        "sources" => source_reference::document(),
        "modules" => check_reference::modules(),
        _ => check_reference::config_schema(),
    }
}

pub fn run(command: &Command) -> Result<()> {
    match command {
        Command::Print { reference } => {
            output::print(&reference.as_deref().map_or(SKILL.trim_end().to_owned(), text_of))
        }
        Command::Install { dir } => {
            if let Some(snap) = Snap::current() {
                refuse_unless_the_snaps_own(snap, dir.as_deref())?;
            }
            let usual = || Some(etcetera::home_dir().ok()?.join(".claude/skills"));
            let home = dir.clone().or_else(usual).context("there is no home directory; pass --dir")?.join("fleetmind");
            let references = REFERENCES.map(|name| (format!("references/{name}.md"), text_of(name) + "\n"));
            for (name, text) in references.into_iter().chain([("SKILL.md".to_owned(), SKILL.to_owned())]) {
                let path = home.join(name);
                replace(&path, &text).with_context(|| format!("cannot write {}", path.display()))?;
            }
            output::print(&format!("The skill is installed in {}", printable::text(&home.to_string_lossy())))
        }
    }
}

/// A snap has a home and a /tmp of its own, where a write would succeed and no agent would find it.
fn refuse_unless_the_snaps_own(Snap { name, common }: &Snap, dir: Option<&Path>) -> Result<()> {
    let own = [std::env::var_os("SNAP_USER_COMMON").map(PathBuf::from), Some(common.clone())];
    let dir = dir.map(std::path::absolute).transpose()?;
    ensure!(
        dir.is_some_and(|dir| own.iter().flatten().any(|own| dir.starts_with(own))),
        "a snap cannot write among your files; run: {name} skill install --dir ~/snap/{name}/common && \
         mkdir -p ~/.claude/skills && cp -r ~/snap/{name}/common/fleetmind ~/.claude/skills"
    );
    Ok(())
}

/// Replaces the file by a rename, so that an agent never reads half of the new one.
fn replace(path: &Path, text: &str) -> Result<()> {
    let directory = path.parent().unwrap_or(Path::new("."));
    fs::create_dir_all(directory)?;
    let mut file = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o644)).tempfile_in(directory)?;
    file.write_all(text.as_bytes())?;
    Ok(file.persist(path).map(drop)?)
}
