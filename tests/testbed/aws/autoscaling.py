"""The Auto Scaling calls."""

from testbed.aws.cloud import Cloud
from testbed.aws.model import (
    ACCOUNT,
    IMAGE,
    REGION,
    AwsError,
    Group,
    Instance,
    Json,
    Lifecycle,
    Source,
    Spec,
    invalid,
    now,
)
from testbed.aws.query import Handler, matches, page

PROCESSES = {
    "AZRebalance",
    "AddToLoadBalancer",
    "AlarmNotification",
    "HealthCheck",
    "InstanceRefresh",
    "Launch",
    "ReplaceUnhealthy",
    "ScheduledActions",
    "Terminate",
}


def _spec(spec: Spec) -> Json:
    return {
        "LaunchTemplateId": spec.template.id,
        "LaunchTemplateName": spec.template.name,
        "Version": spec.version,
    }


def _source(source: Source) -> Json:
    if isinstance(source, Spec):
        return {"LaunchTemplate": _spec(source)}
    return {"LaunchConfigurationName": source}


def _group_source(group: Group) -> Json:
    if not group.overrides:
        return _source(group.source)
    assert isinstance(group.source, Spec)
    overrides = [
        {"InstanceType": name, "LaunchTemplateSpecification": _spec(spec) if spec else None}
        for name, spec in group.overrides.items()
    ]
    template = {"LaunchTemplateSpecification": _spec(group.source), "Overrides": overrides}
    return {"MixedInstancesPolicy": {"LaunchTemplate": template}}


def _instance(instance: Instance) -> Json:
    return {
        "InstanceId": instance.id,
        "InstanceType": instance.type,
        "AvailabilityZone": instance.zone,
        "LifecycleState": instance.lifecycle,
        "HealthStatus": "Healthy",
        "WeightedCapacity": str(instance.group.weight) if instance.group.overrides else None,
        "ProtectedFromScaleIn": instance.protected,
        **_source(instance.source),
    }


def _group(cloud: Cloud, group: Group) -> Json:
    members = [_instance(instance) for instance in cloud.members(group)]
    owner = {"ResourceId": group.name, "ResourceType": "auto-scaling-group"}
    resource = f"autoScalingGroup:0:autoScalingGroupName/{group.name}"
    return {
        "AutoScalingGroupName": group.name,
        "AutoScalingGroupARN": f"arn:aws:autoscaling:{REGION}:{ACCOUNT}:{resource}",
        "MinSize": group.min,
        "MaxSize": group.max,
        "DesiredCapacity": group.desired,
        "DefaultCooldown": 300,
        "AvailabilityZones": list(group.zones),
        "LoadBalancerNames": [b.name for b in group.balancers if b.classic],
        "TargetGroupARNs": [b.arn for b in group.balancers if not b.classic],
        "HealthCheckType": "ELB" if group.obeys_balancer_health else "EC2",
        "Status": "Delete in progress" if group.is_being_deleted else None,
        "WarmPoolConfiguration": None if group.warm is None else {"PoolState": "Stopped"},
        "Instances": members * 2 if group.listed_twice else members,
        "CreatedTime": now().replace(year=2020, month=1, day=1),
        "SuspendedProcesses": [{"ProcessName": name} for name in sorted(group.suspended)],
        "Tags": [
            {**owner, "Key": key, "Value": value, "PropagateAtLaunch": True}
            for key, value in group.tags.items()
        ],
        **_group_source(group),
        **group.described,
    }


def named(cloud: Cloud, name: str) -> Group:
    if name not in cloud.groups:
        raise invalid(f"AutoScalingGroup name not found - AutoScalingGroup '{name}' not found")
    return cloud.groups[name]


def _members(cloud: Cloud, group: Group, request: Json, state: Lifecycle) -> list[Instance]:
    members = {instance.id: instance for instance in cloud.members(group)}
    ids = request.get("InstanceIds", [])
    if not 0 < len(ids) <= 20 or len(set(ids)) != len(ids):
        raise invalid("InstanceIds must name between 1 and 20 different instances")
    for name in ids:
        if name not in members:
            raise invalid(f"The instance {name} is not part of Auto Scaling group {group.name}.")
        if members[name].lifecycle != state:
            raise invalid(f"The instance {name} is not in {state}.")
    return [members[name] for name in ids]


def _resize(group: Group, desired: int) -> None:
    asked = f"New SetDesiredCapacity value {desired}"
    if desired < group.min:
        raise invalid(f"{asked} is below min value {group.min} for the AutoScalingGroup.")
    if desired > group.max:
        raise invalid(f"{asked} is above max value {group.max} for the AutoScalingGroup.")
    group.desired = desired


def describe_groups(cloud: Cloud, request: Json) -> Json:
    limit = request.get("MaxRecords", 50)
    names = request.get("AutoScalingGroupNames", [])
    if limit > 100 or len(names) > limit:
        raise invalid("MaxRecords must be at most 100, and at least the number of names")
    found = [
        group
        for name, group in sorted(cloud.groups.items())
        if (not names or name in names) and matches(request, group.tags, {})
    ]
    groups, token = page(cloud, request, found)
    return {"AutoScalingGroups": [_group(cloud, group) for group in groups], "NextToken": token}


def describe_activities(cloud: Cloud, request: Json) -> Json:
    group = named(cloud, request["AutoScalingGroupName"])
    activities, token = page(cloud, request, group.activities)
    return {"Activities": activities, "NextToken": token}


def describe_warm_pool(cloud: Cloud, request: Json) -> Json:
    warm, token = page(cloud, request, named(cloud, request["AutoScalingGroupName"]).warm or [])
    described = [{**_instance(instance), "LifecycleState": "Warmed:Stopped"} for instance in warm]
    return {"Instances": described, "NextToken": token}


def describe_hooks(cloud: Cloud, request: Json) -> Json:
    hook = named(cloud, request["AutoScalingGroupName"]).hook
    if hook is None:
        return {"LifecycleHooks": []}
    described = {
        "LifecycleHookName": hook.name,
        "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING",
        "HeartbeatTimeout": int(hook.seconds),
        "GlobalTimeout": min(100 * int(hook.seconds), 48 * 3600),
    }
    return {"LifecycleHooks": [described]}


def complete_hook(cloud: Cloud, request: Json) -> Json:
    group = named(cloud, request["AutoScalingGroupName"])
    instance = cloud.instances.get(request["InstanceId"])
    is_the_hook = group.hook and group.hook.name == request["LifecycleHookName"]
    if not is_the_hook or instance is None or instance.lifecycle != "Terminating:Wait":
        raise invalid(f"No active Lifecycle Action found with instance ID {request['InstanceId']}")
    instance.enter("Terminating:Proceed")
    return {}


def describe_configurations(cloud: Cloud, request: Json) -> Json:
    names = request["LaunchConfigurationNames"]
    return {
        "LaunchConfigurations": [{"LaunchConfigurationName": n, "ImageId": IMAGE} for n in names]
    }


def describe_refreshes(cloud: Cloud, request: Json) -> Json:
    group = named(cloud, request["AutoScalingGroupName"])
    return {"InstanceRefreshes": [{"Status": status} for status in group.refreshes]}


def enter_standby(cloud: Cloud, request: Json) -> Json:
    group = named(cloud, request["AutoScalingGroupName"])
    instances = _members(cloud, group, request, "InService")
    if request["ShouldDecrementDesiredCapacity"]:
        _resize(group, group.desired - len(instances) * group.weight)
    activities = []
    for instance in instances:
        instance.enter("EnteringStandby")
        cloud.leave_balancers(instance)
        activities.append(cloud.activity(group, f"Moving EC2 instance to Standby: {instance.id}"))
        cloud.timeline.record("standby", instance.id)
    return {"Activities": activities}


def exit_standby(cloud: Cloud, request: Json) -> Json:
    group = named(cloud, request["AutoScalingGroupName"])
    instances = _members(cloud, group, request, "Standby")
    if "Launch" in group.suspended:
        raise invalid("Cannot move instances out of Standby while the Launch process is suspended")
    _resize(group, group.desired + len(instances) * group.weight)
    for instance in instances:
        instance.enter("Pending")
    moves = [f"Moving EC2 instance out of Standby: {instance.id}" for instance in instances]
    return {"Activities": [cloud.activity(group, move) for move in moves]}


def terminate(cloud: Cloud, request: Json) -> Json:
    instance = cloud.instances.get(request["InstanceId"])
    if instance is None or instance.lifecycle is None:
        raise invalid(
            "Instance Id not found - No managed instance found for instance ID: "
            + request["InstanceId"]
        )
    if instance.lifecycle == "EnteringStandby":
        raise AwsError("ScalingActivityInProgress", f"Activity on {instance.id} is in progress.")
    # AWS does not say what a repeat does, so assume the worst: it succeeds, and decrements again.
    if request["ShouldDecrementDesiredCapacity"]:
        _resize(instance.group, instance.group.desired - instance.group.weight)
    cloud.terminate(instance, by="api")
    return {"Activity": cloud.activity(instance.group, f"Terminating EC2 instance: {instance.id}")}


def _processes(request: Json) -> set[str]:
    given = set(request.get("ScalingProcesses", []))
    if given - PROCESSES:
        raise invalid(f"Invalid scaling processes: {sorted(given - PROCESSES)}")
    return given or PROCESSES


def suspend(cloud: Cloud, request: Json) -> Json:
    named(cloud, request["AutoScalingGroupName"]).suspended |= _processes(request)
    return {}


def resume(cloud: Cloud, request: Json) -> Json:
    named(cloud, request["AutoScalingGroupName"]).suspended -= _processes(request)
    return {}


def set_desired(cloud: Cloud, request: Json) -> Json:
    _resize(named(cloud, request["AutoScalingGroupName"]), request["DesiredCapacity"])
    return {}


def update_group(cloud: Cloud, request: Json) -> Json:
    group = named(cloud, request["AutoScalingGroupName"])
    if set(request) != {"AutoScalingGroupName", "MaxSize"}:
        raise invalid(f"the test bed updates only MaxSize, and was sent {sorted(request)}")
    if request["MaxSize"] < group.min:
        raise invalid(f"Max bound, {request['MaxSize']}, must be at least min bound, {group.min}")
    group.max = request["MaxSize"]
    group.desired = min(group.desired, group.max)
    return {}


def put_tags(cloud: Cloud, request: Json) -> Json:
    for tag in request["Tags"]:
        if tag.get("ResourceType") != "auto-scaling-group" or "PropagateAtLaunch" not in tag:
            raise invalid("Incomplete tags information for these tags")
        if len(tag["Key"]) > 128 or len(tag.get("Value", "")) > 256:
            raise invalid("A tag's key takes at most 128 characters, and its value 256")
        tags = named(cloud, tag["ResourceId"]).tags
        if len({*tags, tag["Key"]}) > 50:
            raise AwsError("LimitExceeded", "A group can have at most 50 tags.")
        tags[tag["Key"]] = tag.get("Value", "")
    return {}


def delete_tags(cloud: Cloud, request: Json) -> Json:
    for tag in request["Tags"]:
        named(cloud, tag["ResourceId"]).tags.pop(tag["Key"], None)
    return {}


HANDLERS: dict[str, Handler] = {
    "DescribeAutoScalingGroups": describe_groups,
    "DescribeScalingActivities": describe_activities,
    "DescribeLifecycleHooks": describe_hooks,
    "DescribeLaunchConfigurations": describe_configurations,
    "CompleteLifecycleAction": complete_hook,
    "DescribeInstanceRefreshes": describe_refreshes,
    "DescribeWarmPool": describe_warm_pool,
    "EnterStandby": enter_standby,
    "ExitStandby": exit_standby,
    "TerminateInstanceInAutoScalingGroup": terminate,
    "SuspendProcesses": suspend,
    "ResumeProcesses": resume,
    "SetDesiredCapacity": set_desired,
    "UpdateAutoScalingGroup": update_group,
    "CreateOrUpdateTags": put_tags,
    "DeleteTags": delete_tags,
}
