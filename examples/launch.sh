#!/bin/sh
# Launches a job only if memplan says that it will run:
#
#   examples/launch.sh g5.12xlarge accelerate_fsdp.yaml sft_qlora.yaml train.py
set -eu
usage="usage: launch.sh NODE ACCELERATE_CONFIG RECIPE SCRIPT"
node=${1:?$usage} accelerate_config=${2:?$usage} recipe=${3:?$usage} script=${4:?$usage}

status=0
memplan check "$accelerate_config" "$recipe" --node "$node" || status=$?
case $status in
  0) exec accelerate launch --config_file "$accelerate_config" "$script" --config "$recipe" ;;
  1) echo "Not launched: the job would fail." >&2 ;;
  *) echo "Not launched: memplan could not judge the job." >&2 ;;
esac
exit $status
