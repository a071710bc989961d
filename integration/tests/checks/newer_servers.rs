//! The tests of Redis and PostgreSQL again, on Valkey and on a recent PostgreSQL.

use super::servers::on_newer;
use super::{postgres, postgres_logins, postgres_states, redis, redis_states};

macro_rules! again {
    ($($module:ident::$test:ident,)*) => {$(
        #[test]
        #[ignore = "needs Valkey and a recent PostgreSQL: just test-newer-servers"]
        fn $test() {
            on_newer($module::$test);
        }
    )*};
}

again! {
    postgres::a_primary_and_its_replica_through_health_lag_refusal_and_loss,
    postgres_states::a_primary_whose_wal_or_statements_are_held_up,
    postgres_states::standbys_that_only_look_unwell,
    redis::a_master_and_its_replica_through_health_lag_refusal_and_loss,
    redis_states::a_cluster_that_loses_slots_and_then_a_master,
    redis_states::a_sentinel_that_loses_its_quorum_and_then_its_master,
    redis_states::a_server_that_is_full_busy_or_refuses_writes,
    redis_states::the_grant_outlasts_a_restart,
}

#[test]
#[ignore = "needs Valkey and a recent PostgreSQL: just test-newer-servers"]
fn tls_may_begin_at_once() {
    on_newer(|| {
        let _server = postgres_logins::server("hostssl all all all trust");
        postgres_logins::agrees_with_psql("host=localhost sslmode=require sslnegotiation=direct", true);
    });
}
