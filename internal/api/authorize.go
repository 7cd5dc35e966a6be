package api

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/internal/security/acl"
)

// A rule says who may call an API, and runs around its handler when ACLs are on. As in Kafka, it does one or more of these:
//
//   - It refuses the whole request, and does not call handle.
//   - It takes the topics or groups that the caller has no right to out of the request, and
//     adds their refusals to the response.
//   - It takes what the caller may not see out of the response.
type rule[Q, R any] func(c caller, request Q, handle func() R) R

func (r rule[Q, R]) around(n *Node, handle func(*wire.Call, Q) R) func(*wire.Call, Q) R {
	if !n.Settings.Security.ACLs {
		return handle
	}
	return func(call *wire.Call, request Q) R {
		return r(n.caller(call), request, func() R { return handle(call, request) })
	}
}

// anyone is the rule of an API that tells and changes nothing.
func anyone[Q, R any](_ caller, _ Q, handle func() R) R { return handle() }

// onCluster returns the rule of an API that needs one operation on the cluster.
func onCluster[Q, R any](op kmsg.ACLOperation, refuse func(request Q, code int16) R) rule[Q, R] {
	return func(c caller, request Q, handle func() R) R {
		if err := c.need(op, theCluster); err != nil {
			return refuse(request, kerrors.Code(err))
		}
		return handle()
	}
}

const (
	opRead, opWrite, opCreate         = kmsg.ACLOperationRead, kmsg.ACLOperationWrite, kmsg.ACLOperationCreate
	opDelete, opAlter, opDescribe     = kmsg.ACLOperationDelete, kmsg.ACLOperationAlter, kmsg.ACLOperationDescribe
	opDescribeConfigs, opAlterConfigs = kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationAlterConfigs
)

// All that a client could do to a resource, as the bits of a response's AuthorizedOperations. A
// handler sets them all, and its rule takes away those that the caller lacks.
const (
	topicOperations = 1<<kmsg.ACLOperationRead | 1<<kmsg.ACLOperationWrite | 1<<kmsg.ACLOperationCreate |
		1<<kmsg.ACLOperationDelete | 1<<kmsg.ACLOperationAlter | 1<<kmsg.ACLOperationDescribe | configOperations
	clusterOperations = 1<<kmsg.ACLOperationCreate | 1<<kmsg.ACLOperationAlter | 1<<kmsg.ACLOperationDescribe |
		1<<kmsg.ACLOperationClusterAction | 1<<kmsg.ACLOperationIdempotentWrite | configOperations
	groupOperations  = 1<<kmsg.ACLOperationRead | 1<<kmsg.ACLOperationDelete | 1<<kmsg.ACLOperationDescribe | configOperations
	configOperations = 1<<kmsg.ACLOperationDescribeConfigs | 1<<kmsg.ACLOperationAlterConfigs
)

var theCluster = acl.Resource{Kind: kmsg.ACLResourceTypeCluster, Name: acl.ClusterName}

func aTopic(name string) acl.Resource {
	return acl.Resource{Kind: kmsg.ACLResourceTypeTopic, Name: name}
}

func aGroup(id string) acl.Resource { return acl.Resource{Kind: kmsg.ACLResourceTypeGroup, Name: id} }

func aTransaction(id string) acl.Resource {
	return acl.Resource{Kind: kmsg.ACLResourceTypeTransactionalId, Name: id}
}

var refusals = map[kmsg.ACLResourceType]*kerr.Error{
	kmsg.ACLResourceTypeCluster: kerr.ClusterAuthorizationFailed, kmsg.ACLResourceTypeTransactionalId: kerr.TransactionalIDAuthorizationFailed,
	kmsg.ACLResourceTypeTopic: kerr.TopicAuthorizationFailed, kmsg.ACLResourceTypeGroup: kerr.GroupAuthorizationFailed,
}

// A caller is who sent a request.
type caller struct {
	acl.Caller
	node      *Node
	unchecked bool // it is a super user, or ACLs are off
}

func (a *Node) caller(call *wire.Call) caller {
	who, s := acl.Caller{Principal: call.Principal, Host: call.Host}, &a.Settings.Security
	if who.Principal == "" {
		who.Principal = acl.Anonymous
	}
	return caller{who, a, !s.ACLs || slices.Contains(s.SuperUsers, who.Principal)}
}

func (c caller) mayIn(image *metadata.Image, op kmsg.ACLOperation, what acl.Resource) bool {
	return c.unchecked || image.ACLs.Allows(c.Caller, op, what, c.node.Settings.Security.AllowIfNone)
}

// may asks the latest metadata, so that a removed ACL stops acting as soon as this node knows.
func (c caller) may(op kmsg.ACLOperation, what acl.Resource) bool {
	return c.mayIn(c.node.Latest(), op, what)
}

// Sees and String let a group match a subscription's pattern against only the topics that its
// member may describe.
func (c caller) Sees(image *metadata.Image, topic string) bool {
	return c.mayIn(image, opDescribe, aTopic(topic))
}

func (c caller) String() string { return c.Host + " " + c.Principal }

// need is may for something that the caller has asked for by name. It returns the resource's
// authorization error, and logs the denial.
func (c caller) need(op kmsg.ACLOperation, what acl.Resource) error {
	if c.may(op, what) {
		return nil
	}
	if c.node.OnDenial != nil {
		c.node.OnDenial(op, what.Kind)
	}
	c.node.deniedLog.Do(func() {
		name := what.Name[:min(len(what.Name), 256)] // the caller chose it
		c.node.Logger.Info("denied a request", "principal", c.Principal, "host", c.Host, "operation", op.String(), "kind", what.Kind.String(), "name", name)
	})
	return refusals[what.Kind]
}

// needTopic is need for a topic that may be named by its id. An unknown id is refused here: the
// handler might know it a moment later, and would then serve it unchecked.
func (c caller) needTopic(op kmsg.ACLOperation, ref topicRef) error {
	if ref.byID {
		topic, err := ref.in(c.node.Latest())
		if err != nil {
			return err
		}
		ref.name = topic.Name
	}
	return c.need(op, aTopic(ref.name))
}

func (c caller) needCreate(topic string) error {
	if c.may(opCreate, theCluster) {
		return nil
	}
	return c.need(opCreate, aTopic(topic))
}

// narrow clears the bits of AuthorizedOperations that the caller lacks. A negative value means
// that the client did not ask for them.
func (c caller) narrow(operations *int32, what acl.Resource) {
	for op := opRead; *operations > 0 && op <= kmsg.ACLOperationIdempotentWrite; op++ {
		if !c.may(op, what) {
			*operations &^= 1 << op
		}
	}
}

func (c caller) narrowCluster(operations *int32) {
	c.narrow(operations, theCluster)
	if !c.may(opDescribe, theCluster) {
		*operations = min(*operations, 0)
	}
}

// takeRefused takes the items that check refuses out of a request, and returns their answers.
func takeRefused[T, A any](items *[]T, check func(T) error, refuse func(T, error) A) (answers []A) {
	*items = slices.DeleteFunc(*items, func(item T) bool {
		err := check(item)
		if err != nil {
			answers = append(answers, refuse(item, err))
		}
		return err != nil
	})
	return answers
}

// amended edits the response that a deferred handler will give, if it gives one.
func amended[R kmsg.Response](wait wire.Wait, amend func(R)) wire.Wait {
	return func(ctx context.Context) wire.Reply {
		reply := wait(ctx)
		if response, ok := reply.Message.(R); ok {
			amend(response)
		}
		return reply
	}
}
