//! Rollouts with pods that really run.

use crate::fleet::Fleet;
use crate::scene::until;

/// Takes its pods away when it ends.
struct Pods(Fleet);

impl Pods {
    fn new(canary: &str) -> Self {
        let fleet = Fleet::on("node", "${{ vars.level }}");
        let waves =
            format!("rollout: {{waves: [{{name: canary, take: 1, {canary}}}, {{name: rest}}]}}");
        fleet.describe(2, "shop: APP", &waves);
        fleet.edit("level: one, replicas: '0'", "level: '1', replicas: '1'");
        Self(fleet)
    }
}

impl Drop for Pods {
    fn drop(&mut self) {
        self.0.run("destroy --all --yes --no-wait");
    }
}

#[test]
fn a_crashing_release_stops_at_the_canary_and_later_waves_are_untouched() {
    let Pods(fleet) = &Pods::new("");
    fleet.ship("");
    let record = || fleet.live("secret/regatta.shop -n NS-t2");
    let before = record();
    let ran = fleet.run("apply --yes --var level=crash").exits(1);
    ran.says("shop → t1  Deployment")
        .says("│ cannot reach the database");
    assert_eq!((fleet.levels(2).as_str(), record()), ("crash 1", before));
}

#[test]
fn a_soak_starts_again_when_health_is_lost() {
    let Pods(fleet) = &Pods::new("soak: 20s");
    let mut apply = fleet.start("apply --yes --var level=slow");
    apply.says("soaks until");
    fleet.kubectl("delete pods --all -n NS-t1").succeeds();
    apply.says("lost its health during the soak");
    assert_eq!(fleet.levels(2), "slow -");
    let said = apply.finish().succeeds().all();
    let mut ends: Vec<_> = said
        .lines()
        .filter(|it| it.contains("soaks until"))
        .collect();
    ends.dedup();
    assert!(ends.len() > 1, "{said}");
}

#[test]
fn a_run_that_is_killed_inside_a_wave_is_finished_by_the_next() {
    let Pods(fleet) = &Pods::new("");
    let apply = fleet.start("apply --yes --var level=slow");
    until("the second wave has begun", || {
        fleet.levels(2) == "slow slow"
    });
    apply.signal("KILL");
    apply.finish();
    fleet.ship("--var level=slow");
    assert_eq!(fleet.states(), "ready ready");
}
