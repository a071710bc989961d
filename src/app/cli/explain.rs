//! `fleetmind explain` and `fleetmind perms`.

use anyhow::{Error, Result};
use clap::Args;
use serde_json::json;

use super::output::{self, TextOrJson};
use super::render;
use crate::checks::{self, Explanation};

#[derive(Args)]
pub struct Arguments {
    /// [default: all]
    module: Option<String>,
    #[command(flatten)]
    format: TextOrJson,
}

pub fn explain(arguments: &Arguments) -> Result<()> {
    let modules = checks::explain(arguments.module.as_deref()).map_err(Error::msg)?;
    arguments.format.print(&json!({"modules": modules}), || match modules.as_slice() {
        [only] => in_full(only),
        all => {
            let row = |module: &Explanation| [module.module, module.kind, module.summary].map(str::to_owned).into();
            render::grid(&["module", "kind", "checks"], all.iter().map(row).collect(), &[])
        }
    })
}

fn in_full(module: &Explanation) -> String {
    let symptoms: Vec<String> =
        module.symptoms.unwrap_or_default().iter().map(|symptom| format!("- {symptom}")).collect();
    let keys = module.keys.iter().flatten().map(checks::Key::cells);
    let parts = [
        format!("{}: {}", module.module, module.summary),
        symptoms.join("\n"),
        render::grid(&["key", "type", "default", "meaning"], keys.collect(), &[]),
        format!("Needs: {}", module.needs),
    ];
    parts.into_iter().chain(module.grant.map(str::to_owned)).collect::<Vec<_>>().join("\n\n")
}

pub fn perms(arguments: &Arguments) -> Result<()> {
    let modules = checks::explain(arguments.module.as_deref()).map_err(Error::msg)?;
    let access = |module: &Explanation| {
        let mut access = json!({"module": module.module, "needs": module.needs});
        if let Some(grant) = module.grant {
            access["grant"] = grant.into();
        }
        access
    };
    let describe = |module: &Explanation| {
        format!(
            "{}: {}{}",
            module.module,
            module.needs,
            module.grant.map(|grant| format!("\n\n{grant}\n")).unwrap_or_default()
        )
    };
    arguments.format.print(&json!({"modules": modules.iter().map(access).collect::<Vec<_>>()}), || {
        match modules.as_slice() {
            // Only the statements go to stdout, so that it can be piped to the server's client.
            [Explanation { needs, grant: Some(grant), .. }] => {
                output::tell(needs);
                (*grant).to_owned()
            }
            all => all.iter().map(describe).collect::<Vec<_>>().join("\n").trim_end().to_owned(),
        }
    })
}
