#!/bin/bash
# Train across a Slurm allocation, and carry on after each time limit or pre-emption:
#   sbatch train.sbatch RUN_FOLDER ENV [settings]
# pronk must be on PATH, and the run folder on storage that every node sees.
# The learner runs on the first node, and Slurm can promise that one a GPU only by giving each
# node one. On a cluster without GPUs, add --gres=none to sbatch.
#SBATCH --nodes=2
#SBATCH --exclusive
#SBATCH --gres=gpu:1
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@90
#SBATCH --requeue
#SBATCH --open-mode=append

run=$1
shift
if [ -f "$run/config.toml" ]; then
    pronk resume "$run" &
else
    pronk train "$@" --cluster slurm --run-dir "$run" &
fi
learner=$!

# Slurm sends SIGUSR1 to this script 90 s before the limit. pronk saves and exits with 138.
trap 'kill -USR1 $learner; wait $learner; scontrol requeue "$SLURM_JOB_ID"; exit 0' USR1
# It sends SIGTERM on pre-emption, after which it requeues the job itself, and on scancel.
trap 'kill -TERM $learner; wait $learner; exit $?' TERM
wait $learner
