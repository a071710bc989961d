//! Tools whose result is rows. Each says what its rows and columns are, and the query engine does the rest.

use std::sync::OnceLock;

use futures_util::FutureExt;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::column::{Column, row_schema};
use super::{About, Conformed, Context, OtherSources, Reach, Request, Running, Tool, ValidCall, schema};
use crate::answer::{Failure, Gap, NoMatch, Outcome, Record, TimeWindow, ToolError, budget, to_record};
use crate::host::Host;
use crate::platform::source::Source;
use crate::query::{Order, Part, PartRequest, Plan, Pooled, Query, Rows, Schema};

/// Tells whether the query may need the field of this name.
pub type Uses<'a> = &'a dyn Fn(&str) -> bool;

pub trait TableTool: 'static {
    const ABOUT: &'static About;
    const REACH: Reach = Reach::ThisHost;
    /// Puts the most telling rows first.
    const ORDER: &'static [Order];
    /// Fields that tell rows apart.
    const IDENTITY: &'static [&'static str];
    /// This is for the fields beside the rows. A column names its own source.
    const OTHER_SOURCES: OtherSources = &[];
    /// The tool's own arguments, beside the query arguments.
    type Request: Request;
    type Row;

    fn columns() -> Vec<Column<Self::Row>>;

    /// Adds to the request what must be awaited, such as the roster. It runs before `list`, and must not block.
    async fn fetch(_: &Context<'_>, request: Self::Request, _: Uses<'_>) -> Result<Self::Request, Failure> {
        Ok(request)
    }

    /// Lists all the rows. This runs on a worker, as a closure of [`Context::read`] does. `plan` tells which fields the
    /// query uses.
    fn list(host: &Host, request: &Self::Request, plan: &Plan) -> Result<Listing<Self::Row>, ToolError>;

    /// The schema of what `list` passes to [`Listing::with_head`].
    fn head_schema() -> Value {
        json!({})
    }

    /// Returns arguments that make the tool read all of its sources, for `doctor`.
    fn thorough_arguments() -> Value {
        json!({"fields": ["*"], "limit": 1_000_000})
    }
}

/// All of a table's rows, before the query sees them.
pub struct Listing<R> {
    rows: Vec<R>,
    head: Record,
    /// The time that the rows are from.
    pub window: Option<TimeWindow>,
    /// A merge drops the fields beside the rows. These gaps replace those that show the rows to be incomplete.
    pub gaps_in_merge: Vec<Gap>,
}

impl<R> From<Vec<R>> for Listing<R> {
    fn from(rows: Vec<R>) -> Self {
        Self { rows, head: Record::new(), window: None, gaps_in_merge: Vec::new() }
    }
}

impl<R> Listing<R> {
    /// `head` has the fields of the result beside its rows.
    pub fn with_head(rows: Vec<R>, head: impl Serialize) -> Result<Self, ToolError> {
        Ok(Self { head: to_record(head)?, ..rows.into() })
    }
}

pub fn table<T: TableTool>() -> Box<dyn Tool> {
    Box::new(Registered::<T> { layout: OnceLock::new() })
}

struct Registered<T: TableTool> {
    layout: OnceLock<Layout<T::Row>>,
}

struct Layout<R> {
    columns: Vec<Column<R>>,
    schema: Schema,
    input_schema: Value,
}

impl<T: TableTool> Registered<T> {
    fn layout(&self) -> &Layout<T::Row> {
        self.layout.get_or_init(|| {
            let columns = T::columns();
            let fields = columns.iter().map(|column| column.field.clone()).collect();
            let query_arguments = schema::properties(&schema::of::<Query>());
            Layout {
                columns,
                schema: Schema { fields, default_order: T::ORDER, identity: T::IDENTITY, spans_nodes: false },
                input_schema: schema::input_with_node::<<T::Request as Request>::Arguments>(query_arguments),
            }
        })
    }
}

impl<T: TableTool> Tool for Registered<T> {
    fn about(&self) -> &'static About {
        T::ABOUT
    }

    fn reach(&self) -> Reach {
        T::REACH
    }

    fn is_table(&self) -> bool {
        true
    }

    fn description(&self) -> String {
        let names = |lean: bool| {
            let fields = self.layout().schema.fields.iter().filter(|field| field.is_lean == lean);
            fields.map(|field| field.name.as_str()).collect::<Vec<_>>().join(", ")
        };
        let more = Some(names(false)).filter(|names| !names.is_empty()).map(|names| format!("; on request: {names}"));
        format!("{} Fields: {}{}.", T::ABOUT.description, names(true), more.unwrap_or_default())
    }

    fn input_schema(&self) -> &Value {
        &self.layout().input_schema
    }

    fn output_schema(&self) -> Value {
        let count = json!({"type": "integer", "minimum": 0});
        let mut output = json!({
            "type": "object",
            "properties": {
                "rows": {"type": "array", "items": row_schema(&self.layout().columns)},
                "matched": count,
                "total": count,
                "groups": count,
                "truncated": {"type": "boolean"},
                "next_offset": count,
                "no_match": schema::of::<NoMatch>(),
            },
            "required": ["rows", "matched", "total", "truncated"],
        });
        for (name, field) in schema::properties(&T::head_schema()) {
            output["properties"][name] = field;
        }
        schema::with_unavailable(output)
    }

    fn thorough_arguments(&self) -> Map<String, Value> {
        serde_json::from_value(T::thorough_arguments()).unwrap_or_default()
    }

    fn other_sources(&self) -> Vec<(&str, &'static Source)> {
        let of_columns = self.layout().columns.iter().filter_map(|column| Some((column.name(), column.source?)));
        of_columns.chain(super::by_field(T::OTHER_SOURCES)).collect()
    }

    fn parse(&'static self, arguments: &Conformed, now: Timestamp) -> Result<Box<dyn ValidCall>, ToolError> {
        let layout = self.layout();
        let plan = Plan::new(&layout.schema, &arguments.read()?, now)?;
        Ok(Box::new(TableCall::<T> { layout, plan, request: T::Request::parse(arguments.read()?, now)? }))
    }
}

struct TableCall<T: TableTool> {
    layout: &'static Layout<T::Row>,
    plan: Plan<'static>,
    request: T::Request,
}

impl<T: TableTool> ValidCall for TableCall<T> {
    fn run(self: Box<Self>, context: Context<'_>) -> Running<'_, Outcome> {
        let Self { layout, plan, request } = *self;
        let context = context.for_tool(T::ABOUT);
        async move {
            let request = T::fetch(&context, request, &|field| plan.uses(field)).await?;
            let earlier_gaps = context.take_gaps();
            let run = move |host: &Host| -> Result<Outcome, ToolError> {
                for gap in &earlier_gaps {
                    host.note(gap.clone());
                }
                let Listing { rows, mut head, .. } = T::list(host, &request, &plan)?;
                if let Some(gap) = budget::fit_head(&mut head, plan.limit().is_some()) {
                    host.note(gap);
                }
                let cells = Cells { host, columns: &layout.columns, rows: &rows };
                let (table, gaps) = plan.run_reserving(&cells, budget::json_bytes(&head))?;
                Ok(Outcome { head, table: Some(table), gaps })
            };
            Ok(context.on_worker(run).await??)
        }
        .boxed_local()
    }

    fn depends_on_revision(&self) -> bool {
        self.plan.depends_on_revision()
    }

    fn merge_schema(&self, _: &Query) -> Result<Schema, ToolError> {
        Ok(self.layout.schema.clone())
    }

    fn run_for_merge(self: Box<Self>, context: Context<'_>, part_request: PartRequest) -> Running<'_, Part> {
        let Self { layout, request, .. } = *self;
        let context = context.for_tool(T::ABOUT);
        async move {
            let request = T::fetch(&context, request, &|field| part_request.query.may_use(field)).await?;
            let earlier_gaps = context.take_gaps();
            let run = move |host: &Host| -> Result<Part, ToolError> {
                let plan = Plan::across_nodes(layout.schema.clone(), &part_request.query, part_request.now)?;
                let Listing { rows, window, gaps_in_merge, .. } = T::list(host, &request, &plan)?;
                for gap in earlier_gaps.iter().cloned().chain(gaps_in_merge) {
                    host.note(gap);
                }
                let mut part =
                    plan.part_of_node(&Cells { host, columns: &layout.columns, rows: &rows }, &part_request)?;
                part.window = window;
                Ok(part)
            };
            Ok(context.on_worker(run).await??)
        }
        .boxed_local()
    }
}

/// Reads each cell only when the query asks for it.
struct Cells<'a, R> {
    host: &'a Host<'a>,
    columns: &'a [Column<R>],
    rows: &'a [R],
}

impl<R> Rows for Cells<'_, R> {
    fn count(&self) -> usize {
        self.rows.len()
    }

    fn cell(&self, row: usize, field: usize) -> Option<Value> {
        // Once no one awaits the result, reading no more cells ends the query quickly.
        if self.host.is_cancelled() {
            return None;
        }
        (self.columns[field].get)(&self.rows[row], self.host)
    }

    fn uncut(&self, row: usize, field: usize) -> Option<Value> {
        (self.columns[field].uncut?)(&self.rows[row], self.host).map(Value::from)
    }

    fn owner(&self, row: usize, field: usize) -> Option<String> {
        Some((self.columns[field].owner?)(&self.rows[row]))
    }

    fn pooled(&self, row: usize, field: usize) -> Option<Pooled> {
        (self.columns[field].pooled?)(&self.rows[row], self.host)
    }

    fn prepare(&self, rows: &[usize], field: usize) {
        if let Some(prepare) = self.columns[field].prepare {
            prepare(self.host, &rows.iter().map(|row| &self.rows[*row]).collect::<Vec<_>>());
        }
    }

    fn gaps(&self) -> Vec<Gap> {
        self.host.gaps()
    }
}
