use super::kit::{About, Column, Listing, NoArguments, TableTool, column};
use crate::answer::ToolError;
use crate::host::Host;
use crate::host::modules::{self, Module};
use crate::platform::sources;
use crate::query::{Order, Plan};

pub struct ListKernelModules;

impl TableTool for ListKernelModules {
    const ABOUT: &'static About = &About {
        name: "list_kernel_modules",
        title: "Kernel modules",
        description: "Loaded kernel modules, tainting ones first. Use it to see whether a driver is loaded, or what \
            taints the kernel.",
        source: &sources::KERNEL_MODULES,
        example: r#"{"where": ["name ~ ^nf_"]}"#,
    };
    const ORDER: &'static [Order] = &[Order::Ranked("state", &["*", "live"]), Order::Descending("taints")];
    const IDENTITY: &'static [&'static str] = &["name"];
    type Request = NoArguments;
    type Row = Module;

    fn columns() -> Vec<Column<Module>> {
        vec![
            column("name", "", |m: &Module| m.name.clone()).lean(),
            column("size_bytes", "", |m: &Module| m.size_bytes).lean(),
            column("use_count", "", |m: &Module| m.use_count).lean(),
            column("used_by", "Modules that depend on it.", |m: &Module| m.used_by.clone()).lean(),
            column("state", "", |m: &Module| m.state.clone()).one_of(&["live", "loading", "unloading"]).lean(),
            column("taints", "Letters: P proprietary, O out of tree, E unsigned.", |m: &Module| m.taints.clone())
                .lean(),
        ]
    }

    fn list(host: &Host, _: &NoArguments, _: &Plan) -> Result<Listing<Module>, ToolError> {
        Ok(modules::list(host).into())
    }
}
