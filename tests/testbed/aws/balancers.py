"""The calls on target groups and on classic load balancers."""

from testbed.aws.cloud import Cloud
from testbed.aws.model import AwsError, Balancer, Json
from testbed.aws.query import Handler

PORT = 443


def _target_group(cloud: Cloud, request: Json) -> Balancer:
    for balancer in cloud.balancers():
        if not balancer.classic and balancer.arn == request["TargetGroupArn"]:
            return balancer
    raise AwsError("TargetGroupNotFound", "One or more target groups not found")


def _classic(cloud: Cloud, request: Json) -> Balancer:
    for balancer in cloud.balancers():
        if balancer.classic and balancer.name == request["LoadBalancerName"]:
            return balancer
    raise AwsError("LoadBalancerNotFound", "There is no ACTIVE Load Balancer of that name")


def describe_target_groups(cloud: Cloud, request: Json) -> Json:
    described = [
        {"TargetGroupArn": b.arn, "TargetType": "instance", "LoadBalancerArns": [f"{b.arn}-lb"]}
        for b in cloud.balancers()
        if not b.classic
    ]
    return {"TargetGroups": described}


def describe_classic(cloud: Cloud, request: Json) -> Json:
    classic = [balancer for balancer in cloud.balancers() if balancer.classic]
    described = [{"LoadBalancerName": b.name, **_registered(b)} for b in classic]
    return {"LoadBalancerDescriptions": described}


def describe_target_health(cloud: Cloud, request: Json) -> Json:
    targets = _target_group(cloud, request).targets
    ids = [target["Id"] for target in request.get("Targets", [])] or list(targets)
    return {
        "TargetHealthDescriptions": [
            {
                "Target": {"Id": name, "Port": PORT},
                "TargetHealth": {"State": targets[name].state if name in targets else "unused"},
            }
            for name in ids
        ]
    }


def describe_target_group_attributes(cloud: Cloud, request: Json) -> Json:
    delay = str(_target_group(cloud, request).draining_seconds)
    return {"Attributes": [{"Key": "deregistration_delay.timeout_seconds", "Value": delay}]}


def register_targets(cloud: Cloud, request: Json) -> Json:
    for target in request["Targets"]:
        instance = cloud.instances.get(target["Id"])
        if instance is None or instance.power != "running":
            raise AwsError("InvalidTarget", f"{target['Id']} is not in a running state")
        cloud.register(_target_group(cloud, request), instance.id)
    return {}


def deregister_targets(cloud: Cloud, request: Json) -> Json:
    for target in request["Targets"]:
        if target.get("Port", PORT) == PORT:
            cloud.deregister(_target_group(cloud, request), target["Id"])
    return {}


def describe_instance_health(cloud: Cloud, request: Json) -> Json:
    targets = _classic(cloud, request).targets

    def health(name: str) -> Json:
        # A classic load balancer calls an instance InService for as long as it drains.
        state, description = {
            "healthy": ("InService", "N/A"),
            "draining": ("InService", "Instance deregistration currently in progress."),
            "initial": ("OutOfService", "Instance registration is still in progress."),
            "absent": (
                "OutOfService",
                "Instance is not currently registered with the LoadBalancer.",
            ),
        }[targets[name].state if name in targets else "absent"]
        return {"InstanceId": name, "State": state, "Description": description}

    ids = [instance["InstanceId"] for instance in request.get("Instances", [])] or list(targets)
    return {"InstanceStates": [health(name) for name in ids]}


def describe_classic_attributes(cloud: Cloud, request: Json) -> Json:
    draining = {"Enabled": True, "Timeout": _classic(cloud, request).draining_seconds}
    return {"LoadBalancerAttributes": {"ConnectionDraining": draining}}


def _registered(balancer: Balancer) -> Json:
    names = [name for name, target in balancer.targets.items() if target.state != "draining"]
    return {"Instances": [{"InstanceId": name} for name in names]}


def register_instances(cloud: Cloud, request: Json) -> Json:
    balancer = _classic(cloud, request)
    for instance in request["Instances"]:
        if instance["InstanceId"] not in cloud.instances:
            raise AwsError("InvalidInstance", f"{instance['InstanceId']} is not a valid instance")
        cloud.register(balancer, instance["InstanceId"])
    return _registered(balancer)


def deregister_instances(cloud: Cloud, request: Json) -> Json:
    balancer = _classic(cloud, request)
    for instance in request["Instances"]:
        cloud.deregister(balancer, instance["InstanceId"])
    return _registered(balancer)


TARGET_GROUP_HANDLERS: dict[str, Handler] = {
    "DescribeTargetGroups": describe_target_groups,
    "DescribeTargetHealth": describe_target_health,
    "DescribeTargetGroupAttributes": describe_target_group_attributes,
    "RegisterTargets": register_targets,
    "DeregisterTargets": deregister_targets,
}

CLASSIC_HANDLERS: dict[str, Handler] = {
    "DescribeLoadBalancers": describe_classic,
    "DescribeInstanceHealth": describe_instance_health,
    "DescribeLoadBalancerAttributes": describe_classic_attributes,
    "RegisterInstancesWithLoadBalancer": register_instances,
    "DeregisterInstancesFromLoadBalancer": deregister_instances,
}
