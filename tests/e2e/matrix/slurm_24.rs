//! The real Slurm 24.11, whose requests run on a pool and whose reconfigure starts a new process.

use lockmon_tests::*;

use crate::slurm_job;

#[test]
fn a_users_job() {
    slurm_job::root_and_the_owner_get_the_verdict_and_another_user_is_refused(Release::V24_11);
}

#[test]
fn a_users_job_with_a_prolog() {
    slurm_job::with_a_prolog_root_becomes_the_owner_and_hands_over_nothing(Release::V24_11);
}
