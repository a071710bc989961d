//! `checks.expect`: the operator's own checks, each a table tool and a condition on how many rows it finds.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::Finding;
use super::kit::{About, Claim, Sheet, Subject};
use crate::answer::{AnyObject, Failure, Gap, Outcome, Status};
use crate::platform::source::Source;
use crate::platform::sources;

const ASPECT: &str = "count";
/// The arguments that would change what is counted, or how.
const REFUSED_ARGUMENTS: [&str; 4] = ["where", "group_by", "offset", "limit"];

pub const ABOUT: &About = &About {
    name: "expect",
    summary: "Your own checks: how many rows of a table tool meet a condition. A process must run, a port must not \
        listen, a package must be at least a version.",
    symptoms: &[
        "BAD, or the expectation's own status: the count is not as expected.",
        "ERROR: the tool's source could not be read, or not all of it.",
    ],
    source: &sources::CONFIG,
    other_sources: &[],
};

/// Checks a call of a table tool without running it. The error says what is wrong with it.
pub type TableQuery = fn(&str, Map<String, Value>) -> Result<(), String>;

/// What a table tool answered.
pub struct Queried {
    pub outcome: Outcome,
    pub tool: &'static str,
    pub source: &'static Source,
}

/// The config writes the list straight under `expect`. It is read as a module's targets, so that includes, `when` and
/// `replace` work as they do for those.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Expectations {
    pub targets: Vec<Expectation>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Expectation {
    /// The finding's target.
    pub name: String,
    /// A tool that returns rows, such as list_processes.
    pub tool: String,
    /// The tool's own arguments.
    #[serde(default)]
    #[schemars(with = "AnyObject")]
    arguments: Map<String, Value>,
    /// The conditions that a row must meet to be counted, as in a call.
    #[serde(default, rename = "where")]
    conditions: Vec<String>,
    /// `count`, one of = != < <= > >=, and a number. Without it, `count >= 1`.
    expect: Option<Comparison>,
    /// The status if the count is another: WARN or BAD. Without it, BAD.
    status: Option<FaultStatus>,
}

/// A status that the config may give to a fault.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum FaultStatus {
    Warn,
    Bad,
}

impl From<FaultStatus> for Status {
    fn from(status: FaultStatus) -> Self {
        match status {
            FaultStatus::Warn => Self::Warn,
            FaultStatus::Bad => Self::Bad,
        }
    }
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
struct Comparison {
    operator: Operator,
    bound: usize,
}

/// An operator as it is written, and as it compares.
type Operator = (&'static str, fn(&usize, &usize) -> bool);
/// The longer operators come first, since the shorter ones begin them.
const OPERATORS: [Operator; 7] = [
    (">=", usize::ge),
    ("<=", usize::le),
    ("!=", usize::ne),
    ("==", usize::eq),
    ("=", usize::eq),
    (">", usize::gt),
    ("<", usize::lt),
];

impl TryFrom<String> for Comparison {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let text = text.trim().to_lowercase();
        let rest = text.strip_prefix("count").map(str::trim_start);
        let parsed = OPERATORS
            .into_iter()
            .find_map(|operator| Some(Self { operator, bound: rest?.strip_prefix(operator.0)?.trim().parse().ok()? }));
        match parsed {
            None => Err("write `count`, one of = != < <= > >=, and a whole number, as in `count >= 1`"),
            Some(Self { operator: (">=", _), bound: 0 }) => Err("every count is at least 0, so this could never fail"),
            Some(parsed) => Ok(parsed),
        }
    }
}

impl Expectation {
    pub fn claim(&self, sheet: &Sheet) -> Option<Claim> {
        sheet.claim(&self.name, ASPECT, None)
    }

    fn is_of(&self, tool: &str) -> bool {
        self.tool.trim().eq_ignore_ascii_case(tool)
    }

    /// Whether a condition tests this field, with an operator that begins so.
    fn has_condition(&self, field: &str, operator: &str) -> bool {
        let tests = |condition: &String| {
            condition
                .trim()
                .to_lowercase()
                .strip_prefix(field)
                .is_some_and(|rest| rest.trim_start().starts_with(operator))
        };
        self.conditions.iter().any(tests)
    }

    /// The call that shows the rows that are counted.
    fn shown_arguments(&self) -> Map<String, Value> {
        let mut arguments = self.arguments.clone();
        let mut conditions = self.conditions.clone();
        // A process that has died is listed until its parent reaps it, and must not pass for one that runs.
        if self.is_of("list_processes") && !self.has_condition("state", "") {
            conditions.push("state != Z".into());
        }
        if !conditions.is_empty() {
            arguments.insert("where".into(), conditions.into());
        }
        arguments
    }

    /// The call that counts them. It asks for no row, so that a column that cannot be read matters only if a condition
    /// uses it.
    pub fn call_arguments(&self) -> Map<String, Value> {
        let mut arguments = self.shown_arguments();
        arguments.insert("limit".into(), 0.into());
        arguments
    }

    pub fn problem(&self, table_query: TableQuery) -> Option<String> {
        self.misplaced_argument().or_else(|| table_query(&self.tool, self.call_arguments()).err())
    }

    fn misplaced_argument(&self) -> Option<String> {
        let name = REFUSED_ARGUMENTS.into_iter().find(|name| self.arguments.contains_key(*name))?;
        Some(format!("`arguments` cannot have `{name}`; the conditions go in `where`, beside it"))
    }

    /// Whether a condition compares a field with this very text.
    pub fn mentions(&self, text: &str) -> bool {
        let operands = self.conditions.iter().filter_map(|condition| condition.rsplit(['=', '~']).next());
        let mut operands = operands.map(|operand| operand.trim_matches([' ', '"', '\'', '^', '$', '*']));
        operands.any(|operand| operand.strip_suffix(".service").unwrap_or(operand).eq_ignore_ascii_case(text))
    }

    /// The message holds counts and never rows, since those who may see findings may not see every tool's rows.
    pub fn judge(&self, answer: Result<Queried, Failure>) -> Finding {
        let subject = Subject(&self.name, ASPECT);
        let answer = self.misplaced_argument().map_or(answer, |why| Err(Failure::Tool(why)));
        let Queried { outcome: Outcome { table, gaps, .. }, tool, source } = match answer {
            Ok(answer) => answer,
            Err(failure) => return ABOUT.attribute(subject.unmeasured(failure)),
        };
        let (count, total) = table.and_then(|table| table.matched.zip(table.total)).unwrap_or_default();
        // What the host does not have hides no row, unless it is the whole source. `disk_usage` keeps only its largest
        // entries, which is enough to find what is over a size.
        let wants_largest = self.is_of("disk_usage") && self.has_condition("size_bytes", ">");
        let hides_rows = |gap: &&Gap| !(gap.is_for_size && wants_largest) && (!gap.is_absence() || total == 0);
        let finding = match gaps.iter().find(hides_rows) {
            Some(gap) => Finding {
                remediation: gap.fix.clone().step(),
                ..subject.unmeasured(format!("{tool} could not read {}: {}", gap.general().what, gap.general().why))
            },
            None => {
                let Comparison { operator: (operator, holds), bound } =
                    self.expect.unwrap_or(Comparison { operator: (">=", usize::ge), bound: 1 });
                let status =
                    if holds(&count, &bound) { Status::Ok } else { self.status.map_or(Status::Bad, Status::from) };
                let message = format!("{count} of {total} rows of {tool} match; expected count {operator} {bound}");
                Finding {
                    threshold: Some(bound.into()),
                    ..subject.is(status, message).with_value(count as f64, "rows")
                }
            }
        };
        Finding { source, ..ABOUT.attribute(finding.with_next(tool, self.shown_arguments().into())) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comparison_is_read_however_it_is_spaced_and_one_that_cannot_fail_is_refused() {
        let holds_for = |text: &str| {
            let Comparison { operator: (_, holds), bound } = Comparison::try_from(text.to_owned())?;
            Ok::<_, &str>((0..4).filter(|count| holds(count, &bound)).collect::<Vec<_>>())
        };
        assert_eq!(holds_for("Count>=2"), Ok(vec![2, 3]));
        assert_eq!(holds_for(" count == 0 "), Ok(vec![0]));
        assert_eq!(holds_for("count != 1"), Ok(vec![0, 2, 3]));
        assert_eq!(holds_for("count < 2"), Ok(vec![0, 1]));
        for text in ["count >= 0", "count", "rows > 1", "count > -1", "count => 1", "count > 1.5"] {
            assert!(holds_for(text).is_err(), "{text}");
        }
    }
}
