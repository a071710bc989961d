//! The finding that stands for an overdue node, in a merge of findings or of overviews.

use fleetmind_actors::fleet::{Member, Status};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::answer::{Gap, ToolError};
use crate::fleet::expected::status_of_absence;
use crate::fleet::silences::NODE_CHECK;
use crate::query::{Part, PartRequest, Plan, Rows, Schema};
use crate::text::readable;

/// Makes an overdue node's part of a merge, as the node would have made it.
pub(super) struct AbsenceRows<'p> {
    pub plan: &'p Plan<'p>,
    pub request: &'p PartRequest,
    /// The tool's own fields.
    pub schema: &'p Schema,
}

impl AbsenceRows<'_> {
    pub fn part(&self, node: &Member, silenced_by: Option<&str>) -> Result<Part, ToolError> {
        let (name, labels) = (node.peer.name().to_owned(), node.peer.labels.clone().unwrap_or_default());
        let row = OneRow { schema: self.schema, fields: fields(node, silenced_by, self.request.now) };
        self.plan.part_of_node(&row, &PartRequest { node: name, labels, ..self.request.clone() })
    }
}

/// The fields of a finding, and those of an overview. Each tool's schema picks its own.
fn fields(node: &Member, silenced_by: Option<&str>, now: Timestamp) -> Value {
    let (status, name, age) = (status_of_absence(node), node.peer.name(), node.last_seen_seconds.round());
    let what = if node.status == Status::Left { "left the fleet" } else { "is lost, and was last seen" };
    let message = format!("{name} {what} {} ago", readable::duration(age));
    let since = SignedDuration::try_from_secs_f64(age).ok().and_then(|age| now.checked_sub(age).ok());
    let since = since.and_then(|since| Timestamp::from_second(since.as_second()).ok());
    // An overview's worst leaves out what is silenced, while a finding keeps its status.
    let worst = if silenced_by.is_some() { Default::default() } else { status };
    let finding = json!({
        "check": NODE_CHECK, "target": name, "aspect": "presence", "status": status, "severity": status as u8,
        "message": message, "value": age as u64, "unit": "seconds", "since": since, "age_seconds": 0,
        "remediation": format!("start its daemon, or run `fleetmind fleet retire {}`", node.peer.node_id),
        "silenced": silenced_by.is_some(), "silenced_by": silenced_by,
    });
    let headline = format!("{message}{}", if silenced_by.is_some() { " (silenced)" } else { "" });
    let short =
        json!({"check": NODE_CHECK, "target": name, "aspect": "presence", "status": status, "message": message});
    let overview = json!({
        "headline": headline, "worst": worst, "severity": worst as u8,
        "findings": Vec::from_iter(silenced_by.is_none().then_some(short)),
    });
    json!({"finding": finding, "overview": overview})
}

struct OneRow<'s> {
    schema: &'s Schema,
    fields: Value,
}

impl Rows for OneRow<'_> {
    fn count(&self) -> usize {
        1
    }

    fn cell(&self, _: usize, field: usize) -> Option<Value> {
        let shape = if self.schema.position("headline").is_some() { "overview" } else { "finding" };
        self.fields[shape].get(&self.schema.fields[field].name).filter(|value| !value.is_null()).cloned()
    }

    fn gaps(&self) -> Vec<Gap> {
        Vec::new()
    }
}
