//! What the server says of itself and its tools.

use serde_json::{Value, json};

use crate::tools::Tool;

pub const INSTRUCTIONS: &str = include_str!("instructions.txt");

pub(super) fn server_info() -> Value {
    json!({"name": "fleetmind", "title": "FleetMind", "version": env!("CARGO_PKG_VERSION")})
}

/// A tool's entry in `tools/list`.
pub fn definition(tool: &dyn Tool) -> Value {
    json!({
        "name": tool.about().name,
        "title": tool.about().title,
        "description": tool.description(),
        "inputSchema": tool.input_schema(),
        "outputSchema": tool.output_schema(),
        "annotations": {
            "readOnlyHint": true,
            "destructiveHint": false,
            "idempotentHint": true,
            "openWorldHint": false,
        },
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_instructions_are_short_enough_that_no_client_cuts_them() {
        assert!(super::INSTRUCTIONS.len() < 2000, "{}", super::INSTRUCTIONS.len());
    }
}
