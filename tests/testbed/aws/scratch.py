"""The calls with which `check-aws` makes and deletes its scratch groups."""

from testbed.aws.autoscaling import named
from testbed.aws.cloud import Cloud
from testbed.aws.model import AwsError, Balancer, Group, Hook, Json, Spec, Template
from testbed.aws.query import Handler


def _template(cloud: Cloud, name: str) -> Template:
    for template in cloud.templates:
        if template.name == name:
            return template
    raise AwsError("InvalidLaunchTemplateName.NotFoundException", f"{name} does not exist.")


def create_template(cloud: Cloud, request: Json) -> Json:
    template = cloud.add_template(request["LaunchTemplateName"])
    template.images[1] = request["LaunchTemplateData"]["ImageId"]
    return {"LaunchTemplate": {"LaunchTemplateId": template.id}}


def delete_template(cloud: Cloud, request: Json) -> Json:
    cloud.templates.remove(_template(cloud, request["LaunchTemplateName"]))
    return {}


def create_classic(cloud: Cloud, request: Json) -> Json:
    cloud.loose.append(Balancer(request["LoadBalancerName"], classic=True, draining_seconds=0))
    return {}


def delete_classic(cloud: Cloud, request: Json) -> Json:
    cloud.loose = [each for each in cloud.loose if each.name != request["LoadBalancerName"]]
    return {}


def create_group(cloud: Cloud, request: Json) -> Json:
    mixed = request.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {})
    spec = mixed.get("LaunchTemplateSpecification") or request["LaunchTemplate"]
    group = Group(
        request["AutoScalingGroupName"],
        {tag["Key"]: tag["Value"] for tag in request["Tags"]},
        Spec(_template(cloud, spec["LaunchTemplateName"]), spec["Version"]),
        request["DesiredCapacity"],
        request["MinSize"],
        request["MaxSize"],
        joins=False,
        balancers=[b for b in cloud.loose if b.name in request.get("LoadBalancerNames", [])],
        obeys_balancer_health=request.get("HealthCheckType") == "ELB",
    )
    for override in mixed.get("Overrides", []):
        group.overrides[override["InstanceType"]] = None
        group.weight = int(override["WeightedCapacity"])
    for hook in request.get("LifecycleHookSpecificationList", []):
        group.hook = Hook(hook["LifecycleHookName"], hook["HeartbeatTimeout"])
    cloud.groups[group.name] = group
    return {}


def put_warm_pool(cloud: Cloud, request: Json) -> Json:
    cloud.warm_up(named(cloud, request["AutoScalingGroupName"]), request["MinSize"])
    return {}


def delete_group(cloud: Cloud, request: Json) -> Json:
    group = named(cloud, request["AutoScalingGroupName"])
    if cloud.members(group) and not request.get("ForceDelete"):
        raise AwsError("ResourceInUse", "The group still has instances.")
    group.is_being_deleted, group.desired, group.hook, group.warm = True, 0, None, None
    for instance in cloud.members(group):
        if instance.alive and not str(instance.lifecycle).startswith("Terminating"):
            cloud.terminate(instance, by="api")
    return {}


AUTOSCALING_HANDLERS: dict[str, Handler] = {
    "CreateAutoScalingGroup": create_group,
    "PutWarmPool": put_warm_pool,
    "DeleteAutoScalingGroup": delete_group,
}
EC2_HANDLERS: dict[str, Handler] = {
    "CreateLaunchTemplate": create_template,
    "DeleteLaunchTemplate": delete_template,
}
CLASSIC_HANDLERS: dict[str, Handler] = {
    "CreateLoadBalancer": create_classic,
    "DeleteLoadBalancer": delete_classic,
}
