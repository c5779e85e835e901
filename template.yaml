AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: nodetide, a node autoscaler for one EKS cluster

Parameters:
  ClusterName:
    Type: String
    Description: The EKS cluster to scale, in this account and region.
    AllowedPattern: "[0-9A-Za-z][0-9A-Za-z_-]{0,99}"
    ConstraintDescription: must be the name of an EKS cluster, not its ARN
  AutoscalerArgs:
    Type: String
    Description: Cluster Autoscaler's flags and nodetide's own, as one string.
    Default: ""
    MaxLength: 3800
    ConstraintDescription: must fit in Lambda's 4 KB of environment
  ExtraGroupArns:
    Type: CommaDelimitedList
    Description: >-
      Auto Scaling groups that nodetide may resize although they lack the tag
      k8s.io/cluster-autoscaler/<ClusterName>. Wildcards work.
    Default: ""
    AllowedPattern: "(arn:[^:]+:autoscaling:.+:autoScalingGroupName/.+)?"
    ConstraintDescription: must be ARNs of Auto Scaling groups, not their names
  ImageParameterArns:
    Type: CommaDelimitedList
    Description: >-
      Your own Systems Manager parameters that launch templates name as their image, for
      --replace-drifted. AWS's public ones are always allowed. Wildcards work.
    Default: ""
    AllowedPattern: "(arn:[^:]+:ssm:.+:parameter/.+)?"
    ConstraintDescription: must be ARNs of parameters, not their names
  ClusterAccess:
    Type: String
    Description: >-
      AccessEntry creates an EKS access entry for the role. With AwsAuth, you put the role in the
      Kubernetes group nodetide yourself.
    AllowedValues: [AccessEntry, AwsAuth]
    Default: AccessEntry
  SubnetIds:
    Type: CommaDelimitedList
    Description: Private subnets to run in, for a cluster whose endpoint is private.
    Default: ""
  SecurityGroupIds:
    Type: CommaDelimitedList
    Description: Security groups that may reach the cluster's endpoint. Goes with SubnetIds.
    Default: ""
  ExistingRoleArn:
    Type: String
    Description: A role to run as. The stack then creates nothing in IAM.
    Default: ""
    AllowedPattern: "(arn:[^:]+:iam::[0-9]{12}:role/.+)?"
    ConstraintDescription: must be the ARN of a role
  PermissionsBoundaryArn:
    Type: String
    Description: A permissions boundary for the role that the stack creates.
    Default: ""
    AllowedPattern: "(arn:[^:]+:iam::[^:]+:policy/.+)?"
    ConstraintDescription: must be the ARN of a managed policy
  AlarmTopicArn:
    Type: String
    Description: The SNS topic that alarms notify. Without one, they notify nobody.
    Default: ""
    AllowedPattern: "(arn:[^:]+:sns:.+)?"
    ConstraintDescription: must be the ARN of an SNS topic
  PushAuthSecret:
    Type: String
    Description: The Secrets Manager secret whose text is USER:PASSWORD for --pushgateway.
    Default: ""
    AllowedPattern: "[A-Za-z0-9/_+=.@:-]*"
    ConstraintDescription: must be the name or the ARN of a secret
  LogRetentionDays:
    Type: Number
    Description: How long logs are kept.
    AllowedValues:
      [1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1096, 1827, 2192, 2557, 2922, 3288, 3653]
    Default: 30
  MemorySize:
    Type: Number
    Description: Each function's memory in MB. Lambda grants CPU in proportion. 512 suits 1,000 nodes.
    MinValue: 256
    MaxValue: 10240
    Default: 512

Rules:
  SubnetsNeedSecurityGroups:
    RuleCondition: !Not [!Contains [!Ref SubnetIds, ""]]
    Assertions:
      - Assert: !Not [!Contains [!Ref SecurityGroupIds, ""]]
        AssertDescription: SubnetIds needs SecurityGroupIds too.
  SecurityGroupsNeedSubnets:
    RuleCondition: !Not [!Contains [!Ref SecurityGroupIds, ""]]
    Assertions:
      - Assert: !Not [!Contains [!Ref SubnetIds, ""]]
        AssertDescription: SecurityGroupIds needs SubnetIds too.

Conditions:
  CreatesRole: !Equals [!Ref ExistingRoleArn, ""]
  CreatesAccessEntry: !Equals [!Ref ClusterAccess, AccessEntry]
  HasBoundary: !Not [!Equals [!Ref PermissionsBoundaryArn, ""]]
  HasExtraGroups: !Not [!Equals [!Join ["", !Ref ExtraGroupArns], ""]]
  HasImageParameters: !Not [!Equals [!Join ["", !Ref ImageParameterArns], ""]]
  HasPushAuth: !Not [!Equals [!Ref PushAuthSecret, ""]]
  HasTopic: !Not [!Equals [!Ref AlarmTopicArn, ""]]
  InVpc: !Not [!Equals [!Join ["", !Ref SubnetIds], ""]]

Globals:
  Function:
    Runtime: python3.13
    Architectures: [arm64]
    Handler: handler.handle
    Layers: [!Ref CoreLayer]
    Environment:
      Variables:
        NODETIDE_ARGS: !Ref AutoscalerArgs
        NODETIDE_CLUSTER_NAME: !Ref ClusterName
        NODETIDE_PUSH_AUTH: !If [HasPushAuth, !Sub "{{resolve:secretsmanager:${PushAuthSecret}}}", !Ref AWS::NoValue]
        POWERTOOLS_SERVICE_NAME: nodetide
    # Empty lists, unlike a missing VpcConfig, also take a function out of its VPC on an update.
    VpcConfig:
      SubnetIds: !If [InVpc, !Ref SubnetIds, []]
      SecurityGroupIds: !If [InVpc, !Ref SecurityGroupIds, []]

Resources:
  CoreLayer:
    Type: AWS::Serverless::LayerVersion
    Metadata:
      BuildMethod: makefile
      BuildArchitecture: arm64
      ContextPath: .
      WorkingDirectory: .
    Properties:
      LayerName: !Sub ${AWS::StackName}-core
      Description: nodetide and its libraries
      ContentUri: shared
      CompatibleRuntimes: [python3.13]
      CompatibleArchitectures: [arm64]
      RetentionPolicy: Delete

  ReconcileFunction:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: makefile
      ContextPath: .
      WorkingDirectory: .
    Properties:
      Description: !Sub Scales the node groups of ${ClusterName}
      CodeUri: functions/reconcile
      Role: !If [CreatesRole, !GetAtt Role.Arn, !Ref ExistingRoleArn]
      MemorySize: !Ref MemorySize
      # Time to wait for the previous invocation's Lease, and then to watch for a minute.
      Timeout: 150
      LoggingConfig:
        LogGroup: !Ref Logs
      # The next scheduled invocation is the retry.
      EventInvokeConfig:
        MaximumRetryAttempts: 0
        MaximumEventAgeInSeconds: 60
      Events:
        Tick:
          Type: Schedule
          Properties:
            Schedule: rate(1 minute)
            RetryPolicy:
              MaximumRetryAttempts: 0
              MaximumEventAgeInSeconds: 60

  LifecycleFunction:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: makefile
      ContextPath: .
      WorkingDirectory: .
    Properties:
      Description: !Sub Handles instance events for ${ClusterName}
      CodeUri: functions/lifecycle
      Role: !If [CreatesRole, !GetAtt Role.Arn, !Ref ExistingRoleArn]
      MemorySize: !Ref MemorySize
      Timeout: 60
      LoggingConfig:
        LogGroup: !Ref Logs
      Events:
        Queue:
          Type: SQS
          Properties:
            Queue: !GetAtt LifecycleQueue.Arn
            BatchSize: 10
            MaximumBatchingWindowInSeconds: 0
            FunctionResponseTypes: [ReportBatchItemFailures]
            # Many interruptions at once must not overload the API server.
            ScalingConfig:
              MaximumConcurrency: 10

  # One rule for every kind, because an event bus holds 300 and many stacks may share it.
  LifecycleRule:
    Type: AWS::Events::Rule
    Properties:
      Description: !Sub Instance events for nodetide on ${ClusterName}
      EventPattern:
        $or:
          - source: [aws.autoscaling]
            detail-type:
              - EC2 Instance-launch Lifecycle Action
              - EC2 Instance-terminate Lifecycle Action
            detail:
              LifecycleHookName: [nodetide-launch, nodetide-terminate]
          - source: [aws.autoscaling]
            detail-type: [EC2 Instance Launch Unsuccessful]
          - source: [aws.ec2]
            detail-type:
              - EC2 Spot Instance Interruption Warning
              - EC2 Instance Rebalance Recommendation
          - source: [aws.ec2]
            detail-type: [EC2 Instance State-change Notification]
            detail:
              state: [stopping, stopped, shutting-down, terminated]
          - source: [aws.health]
            detail-type: [AWS Health Event]
            detail:
              service: [EC2]
              eventTypeCategory: [scheduledChange]
      Targets:
        - Id: queue
          Arn: !GetAtt LifecycleQueue.Arn
          DeadLetterConfig:
            Arn: !GetAtt DeadLetterQueue.Arn

  LifecycleQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      # The least that Lambda allows. At the usual six timeouts, a spot notice would get no retry.
      VisibilityTimeout: 60
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn
        maxReceiveCount: 5

  DeadLetterQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 1209600

  LifecycleQueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref LifecycleQueue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal:
              Service: events.amazonaws.com
            Action: [sqs:SendMessage]
            Resource: !GetAtt LifecycleQueue.Arn
            Condition:
              ArnEquals:
                aws:SourceArn: !GetAtt LifecycleRule.Arn

  DeadLetterQueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref DeadLetterQueue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal:
              Service: events.amazonaws.com
            Action: [sqs:SendMessage]
            Resource: !GetAtt DeadLetterQueue.Arn
            Condition:
              ArnEquals:
                aws:SourceArn: !GetAtt LifecycleRule.Arn

  Logs:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /aws/lambda/${AWS::StackName}
      RetentionInDays: !Ref LogRetentionDays

  Role:
    Type: AWS::IAM::Role
    Condition: CreatesRole
    Properties:
      Description: !Sub nodetide for ${ClusterName}
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal:
              Service: lambda.amazonaws.com
            Action: sts:AssumeRole
      Policies:
        - PolicyName: read
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              # IAM cannot limit these to clusters or groups.
              - Effect: Allow
                Action:
                  - arc-zonal-shift:GetManagedResource
                  - autoscaling:DescribeAutoScalingGroups
                  - autoscaling:DescribeInstanceRefreshes
                  - autoscaling:DescribeLaunchConfigurations
                  - autoscaling:DescribeLifecycleHooks
                  - autoscaling:DescribeScalingActivities
                  - autoscaling:DescribeWarmPool
                  - ec2:DescribeAvailabilityZones
                  - ec2:DescribeImages
                  - ec2:DescribeInstances
                  - ec2:DescribeInstanceTypes
                  - ec2:DescribeLaunchTemplateVersions
                  - ec2:DescribeSpotPriceHistory
                  - ec2:GetInstanceTypesFromInstanceRequirements
                  - pricing:GetProducts
                Resource: "*"
              - Effect: Allow
                Action: [eks:DescribeCluster]
                Resource: !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${ClusterName}
              - Effect: Allow
                Action: [eks:DescribeNodegroup]
                Resource: !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:nodegroup/${ClusterName}/*
              - Effect: Allow
                Action: [ssm:GetParameters]
                Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}::parameter/aws/service/*
              - !If
                - HasImageParameters
                - Effect: Allow
                  Action: [ssm:GetParameters]
                  Resource: !Ref ImageParameterArns
                - !Ref AWS::NoValue
        - PolicyName: resize-tagged-groups
          # As text, because CloudFormation cannot put a parameter into a key.
          PolicyDocument: !Sub |
            {
              "Version": "2012-10-17",
              "Statement": [
                {
                  "Effect": "Allow",
                  "Action": [
                    "autoscaling:CompleteLifecycleAction",
                    "autoscaling:DeleteLifecycleHook",
                    "autoscaling:DetachInstances",
                    "autoscaling:PutLifecycleHook",
                    "autoscaling:RecordLifecycleActionHeartbeat",
                    "autoscaling:SetDesiredCapacity",
                    "autoscaling:SetInstanceProtection",
                    "autoscaling:TerminateInstanceInAutoScalingGroup"
                  ],
                  "Resource": "arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/*",
                  "Condition": {
                    "Null": {"aws:ResourceTag/k8s.io/cluster-autoscaler/${ClusterName}": "false"}
                  }
                }
              ]
            }
        # For an instance that was detached on a spot notice, and that AWS then did not reclaim.
        - PolicyName: end-released-instances
          PolicyDocument: !Sub |
            {
              "Version": "2012-10-17",
              "Statement": [
                {
                  "Effect": "Allow",
                  "Action": ["ec2:TerminateInstances"],
                  "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*",
                  "Condition": {
                    "Null": {"aws:ResourceTag/kubernetes.io/cluster/${ClusterName}": "false"}
                  }
                }
              ]
            }
        - !If
          - HasExtraGroups
          - PolicyName: resize-extra-groups
            PolicyDocument:
              Version: "2012-10-17"
              Statement:
                - Effect: Allow
                  Action:
                    - autoscaling:CompleteLifecycleAction
                    - autoscaling:DeleteLifecycleHook
                    - autoscaling:DetachInstances
                    - autoscaling:PutLifecycleHook
                    - autoscaling:RecordLifecycleActionHeartbeat
                    - autoscaling:SetDesiredCapacity
                    - autoscaling:SetInstanceProtection
                    - autoscaling:TerminateInstanceInAutoScalingGroup
                  Resource: !Ref ExtraGroupArns
          - !Ref AWS::NoValue
        - PolicyName: lambda-logs
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt Logs.Arn
        - PolicyName: lambda-queue
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [sqs:DeleteMessage, sqs:GetQueueAttributes, sqs:ReceiveMessage]
                Resource: !GetAtt LifecycleQueue.Arn
        - !If
          - InVpc
          - PolicyName: lambda-network
            PolicyDocument:
              Version: "2012-10-17"
              Statement:
                - Effect: Allow
                  Action:
                    - ec2:AssignPrivateIpAddresses
                    - ec2:CreateNetworkInterface
                    - ec2:DeleteNetworkInterface
                    - ec2:DescribeNetworkInterfaces
                    - ec2:DescribeSubnets
                    - ec2:UnassignPrivateIpAddresses
                  Resource: "*"
                # Those are for the Lambda service, not for the function's code.
                - Effect: Deny
                  Action:
                    - ec2:AssignPrivateIpAddresses
                    - ec2:CreateNetworkInterface
                    - ec2:DeleteNetworkInterface
                    - ec2:UnassignPrivateIpAddresses
                  Resource: "*"
                  Condition:
                    ArnLike:
                      lambda:SourceFunctionArn: !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:*
          - !Ref AWS::NoValue

  AccessEntry:
    Type: AWS::EKS::AccessEntry
    Condition: CreatesAccessEntry
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !If [CreatesRole, !GetAtt Role.Arn, !Ref ExistingRoleArn]
      KubernetesGroups: [nodetide]

  ErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub nodetide for ${ClusterName} failed in 3 of the last 5 minutes. See the log group ${Logs}.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions:
        - {Name: FunctionName, Value: !Ref ReconcileFunction}
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 5
      DatapointsToAlarm: 3
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  FailedActionsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub nodetide for ${ClusterName} keeps failing to resize a group or drain a node. See the log group ${Logs}.
      Namespace: nodetide
      MetricName: FailedActions
      Dimensions:
        - {Name: service, Value: nodetide}
        - {Name: cluster, Value: !Ref ClusterName}
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 3
      DatapointsToAlarm: 2
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  DegradedAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub nodetide for ${ClusterName} keeps running without its state ConfigMap or a list of cluster objects. See the log group ${Logs}.
      Namespace: nodetide
      MetricName: Degraded
      Dimensions:
        - {Name: service, Value: nodetide}
        - {Name: cluster, Value: !Ref ClusterName}
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 10
      DatapointsToAlarm: 5
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  InvalidArgsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub nodetide for ${ClusterName} cannot use the ConfigMap of --args-from. See the log group ${Logs}.
      Namespace: nodetide
      MetricName: InvalidArgs
      Dimensions:
        - {Name: service, Value: nodetide}
        - {Name: cluster, Value: !Ref ClusterName}
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 10
      DatapointsToAlarm: 5
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  RepairsStoppedAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub nodetide for ${ClusterName} has stopped repairing unhealthy nodes. See the log group ${Logs}.
      Namespace: nodetide
      MetricName: RepairsStopped
      Dimensions:
        - {Name: service, Value: nodetide}
        - {Name: cluster, Value: !Ref ClusterName}
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 10
      DatapointsToAlarm: 5
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  SilenceAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub nodetide has completed no reconcile loop for ${ClusterName} in 10 minutes, so nothing is scaling it.
      Namespace: nodetide
      MetricName: Invocations
      Dimensions:
        - {Name: service, Value: nodetide}
        - {Name: cluster, Value: !Ref ClusterName}
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 10
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  DeadLetterAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub nodetide for ${ClusterName} could not handle an instance event. See the queue ${DeadLetterQueue.QueueName}.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions:
        - {Name: QueueName, Value: !GetAtt DeadLetterQueue.QueueName}
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  PodWaitAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub A pod in ${ClusterName} has been pending for over 15 minutes. See the log group ${Logs}.
      Namespace: nodetide
      MetricName: LongestPodWait
      Dimensions:
        - {Name: service, Value: nodetide}
        - {Name: cluster, Value: !Ref ClusterName}
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 900
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  RolloutStoppedAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub A roll-out in ${ClusterName} has stopped because a new node failed. See the log group ${Logs}.
      Namespace: nodetide
      MetricName: StoppedRollouts
      Dimensions:
        - {Name: service, Value: nodetide}
        - {Name: cluster, Value: !Ref ClusterName}
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  ExcessCostAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub The nodes of ${ClusterName} cost more than --max-usd-per-hour. See the log group ${Logs}.
      Namespace: nodetide
      MetricName: ExcessCost
      Dimensions:
        - {Name: service, Value: nodetide}
        - {Name: cluster, Value: !Ref ClusterName}
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  StuckDrainAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub A node in ${ClusterName} has been draining for over 30 minutes. See the log group ${Logs}.
      Namespace: nodetide
      MetricName: LongestDrain
      Dimensions:
        - {Name: service, Value: nodetide}
        - {Name: cluster, Value: !Ref ClusterName}
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 1800
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  StuckHookAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub A lifecycle hook has held an instance of ${ClusterName} for over 30 minutes. See the log group ${Logs}.
      Namespace: nodetide
      MetricName: LongestHook
      Dimensions:
        - {Name: service, Value: nodetide}
        - {Name: cluster, Value: !Ref ClusterName}
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 1800
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  StuckHoldAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub Steering has held a Ready node of ${ClusterName} for over 2 minutes. See the log group ${Logs}.
      Namespace: nodetide
      MetricName: LongestHold
      Dimensions:
        - {Name: service, Value: nodetide}
        - {Name: cluster, Value: !Ref ClusterName}
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 120
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  StandbyAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub nodetide has been on standby or in a dry run for an hour, so it is not scaling ${ClusterName}.
      Namespace: nodetide
      MetricName: Standby
      Dimensions:
        - {Name: service, Value: nodetide}
        - {Name: cluster, Value: !Ref ClusterName}
      Statistic: Minimum
      Period: 300
      EvaluationPeriods: 12
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  PausedAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub A pause of nodetide, or of one group of ${ClusterName}, has lasted an hour and does not end within a day.
      Namespace: nodetide
      MetricName: OpenEndedPauses
      Dimensions:
        - {Name: service, Value: nodetide}
        - {Name: cluster, Value: !Ref ClusterName}
      Statistic: Minimum
      Period: 300
      EvaluationPeriods: 12
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]
      OKActions: !If [HasTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Properties:
      # An account's regions share one list of dashboards.
      DashboardName: !Sub ${AWS::StackName}-${AWS::Region}
      DashboardBody: !Sub |
        {"widgets": [
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Nodes",
            "region": "${AWS::Region}", "period": 60, "stat": "Maximum",
            "metrics": [
              ["nodetide", "ReadyNodes", "service", "nodetide", "cluster", "${ClusterName}"],
              ["nodetide", "StartingNodes", "service", "nodetide", "cluster", "${ClusterName}"],
              ["nodetide", "UnreadyNodes", "service", "nodetide", "cluster", "${ClusterName}"],
              ["nodetide", "UnregisteredNodes", "service", "nodetide", "cluster", "${ClusterName}"]
            ]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Scaling",
            "region": "${AWS::Region}", "period": 60, "stat": "Sum",
            "metrics": [
              ["nodetide", "ScaledUpNodes", "service", "nodetide", "cluster", "${ClusterName}"],
              ["nodetide", "ScaledDownNodes", "service", "nodetide", "cluster", "${ClusterName}"],
              ["nodetide", "FailedScaleUps", "service", "nodetide", "cluster", "${ClusterName}"],
              ["nodetide", "UnregisteredNodesRemoved", "service", "nodetide", "cluster", "${ClusterName}"]
            ]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Scale-down",
            "region": "${AWS::Region}", "period": 60, "stat": "Maximum",
            "metrics": [
              ["nodetide", "UnneededNodes", "service", "nodetide", "cluster", "${ClusterName}"],
              ["nodetide", "UnremovableNodes", "service", "nodetide", "cluster", "${ClusterName}"],
              ["nodetide", "ScaleDownInCooldown", "service", "nodetide", "cluster", "${ClusterName}"]
            ]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Health and groups",
            "region": "${AWS::Region}", "period": 60, "stat": "Minimum",
            "metrics": [
              ["nodetide", "SafeToAutoscale", "service", "nodetide", "cluster", "${ClusterName}"],
              ["nodetide", "NodeGroups", "service", "nodetide", "cluster", "${ClusterName}"],
              ["nodetide", "BackedOffGroups", "service", "nodetide", "cluster", "${ClusterName}"]
            ]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Pending pods",
            "region": "${AWS::Region}", "period": 60, "stat": "Maximum",
            "metrics": [
              ["nodetide", "WaitingPods", "service", "nodetide", "cluster", "${ClusterName}"]
            ]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Longest wait, drain, hook and hold, in seconds",
            "region": "${AWS::Region}", "period": 60, "stat": "Maximum",
            "metrics": [
              ["nodetide", "LongestPodWait", "service", "nodetide", "cluster", "${ClusterName}"],
              ["nodetide", "LongestDrain", "service", "nodetide", "cluster", "${ClusterName}"],
              ["nodetide", "LongestHold", "service", "nodetide", "cluster", "${ClusterName}"],
              ["nodetide", "LongestHook", "service", "nodetide", "cluster", "${ClusterName}"]
            ]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Standby, paused, asleep or degraded",
            "region": "${AWS::Region}", "period": 60, "stat": "Maximum",
            "metrics": [
              ["nodetide", "Standby", "service", "nodetide", "cluster", "${ClusterName}"],
              ["nodetide", "Paused", "service", "nodetide", "cluster", "${ClusterName}"],
              ["nodetide", "OpenEndedPauses", "service", "nodetide", "cluster", "${ClusterName}"],
              ["nodetide", "Asleep", "service", "nodetide", "cluster", "${ClusterName}"],
              ["nodetide", "InvalidArgs", "service", "nodetide", "cluster", "${ClusterName}"],
              ["nodetide", "StoppedRollouts", "service", "nodetide", "cluster", "${ClusterName}"],
              ["nodetide", "ExcessCost", "service", "nodetide", "cluster", "${ClusterName}"],
              ["nodetide", "OutdatedNodes", "service", "nodetide", "cluster", "${ClusterName}"],
              ["nodetide", "RepairsStopped", "service", "nodetide", "cluster", "${ClusterName}"],
              ["nodetide", "Degraded", "service", "nodetide", "cluster", "${ClusterName}"]
            ]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Completed invocations and failed actions",
            "region": "${AWS::Region}", "period": 60, "stat": "Sum",
            "metrics": [
              ["nodetide", "Invocations", "service", "nodetide", "cluster", "${ClusterName}"],
              ["nodetide", "FailedActions", "service", "nodetide", "cluster", "${ClusterName}"]
            ]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Errors and throttles",
            "region": "${AWS::Region}", "period": 60, "stat": "Sum",
            "metrics": [
              ["AWS/Lambda", "Errors", "FunctionName", "${ReconcileFunction}", {"label": "reconcile errors"}],
              ["AWS/Lambda", "Errors", "FunctionName", "${LifecycleFunction}", {"label": "lifecycle errors"}],
              ["AWS/Lambda", "Throttles", "FunctionName", "${ReconcileFunction}", {"label": "reconcile throttles"}],
              ["AWS/Lambda", "Throttles", "FunctionName", "${LifecycleFunction}", {"label": "lifecycle throttles"}]
            ]}},
          {"type": "metric", "width": 8, "height": 6, "properties": {
            "title": "Events",
            "region": "${AWS::Region}", "period": 60, "stat": "Maximum",
            "metrics": [
              ["AWS/SQS", "ApproximateAgeOfOldestMessage", "QueueName", "${LifecycleQueue.QueueName}", {"label": "oldest, in seconds"}],
              ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${DeadLetterQueue.QueueName}", {"label": "dead letters"}]
            ]}}
        ]}

Outputs:
  ReconcileFunctionName:
    Description: The scheduled function.
    Value: !Ref ReconcileFunction
  LifecycleFunctionName:
    Description: The function that takes instance events.
    Value: !Ref LifecycleFunction
  DeadLetterQueueUrl:
    Description: The queue of events that could not be handled.
    Value: !Ref DeadLetterQueue
  RoleArn:
    Description: The role that must be in the Kubernetes group nodetide.
    Value: !If [CreatesRole, !GetAtt Role.Arn, !Ref ExistingRoleArn]
  LogGroupName:
    Description: The log group of both functions.
    Value: !Ref Logs
