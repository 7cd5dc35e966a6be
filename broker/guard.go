package broker

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/wire"
	"github.com/kauri/kauri/internal/security/acl"
)

// A guard says who may call an API. It may refuse the request, take from it what
// the caller has no right to, or take from the response. It runs only with ACLs on.
type guard[Q, R any] func(c caller, request Q, handle func() R) R

// An api is a handler behind its guard. The table takes nothing else.
type api struct{ build func(*Broker) wire.API }

func answer[Q kmsg.Request, R kmsg.Response](minVersion, maxVersion int16, g guard[Q, R], handle func(*wire.Call, Q) R) api {
	return api{func(b *Broker) wire.API { return wire.Answer(minVersion, maxVersion, g.around(b, handle)) }}
}

func deferred[Q kmsg.Request](minVersion, maxVersion int16, g guard[Q, wire.Wait], begin func(*wire.Call, Q) wire.Wait) api {
	return api{func(b *Broker) wire.API { return wire.Defer(minVersion, maxVersion, g.around(b, begin)) }}
}

func (a api) upTo(maxBytes int) api {
	return api{func(b *Broker) wire.API { return a.build(b).UpTo(maxBytes) }}
}

func (a api) pipelined() api { return api{func(b *Broker) wire.API { return a.build(b).Pipelined() }} }

func (g guard[Q, R]) around(b *Broker, handle func(*wire.Call, Q) R) func(*wire.Call, Q) R {
	if !b.settings.Security.ACLs {
		return handle
	}
	return func(call *wire.Call, request Q) R {
		return g(b.caller(call), request, func() R { return handle(call, request) })
	}
}

// anyone is the guard of an API that tells and changes nothing.
func anyone[Q, R any](_ caller, _ Q, handle func() R) R { return handle() }

const (
	opRead, opWrite, opCreate         = kmsg.ACLOperationRead, kmsg.ACLOperationWrite, kmsg.ACLOperationCreate
	opDelete, opAlter, opDescribe     = kmsg.ACLOperationDelete, kmsg.ACLOperationAlter, kmsg.ACLOperationDescribe
	opDescribeConfigs, opAlterConfigs = kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationAlterConfigs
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
	b    *Broker
	free bool // of every check
}

func (b *Broker) caller(call *wire.Call) caller {
	who, s := acl.Caller{Principal: call.Principal, Host: call.Host}, &b.settings.Security
	if who.Principal == "" {
		who.Principal = acl.Anonymous
	}
	return caller{who, b, !s.ACLs || slices.Contains(s.SuperUsers, who.Principal)}
}

func (c caller) mayIn(image *metadata.Image, op kmsg.ACLOperation, what acl.Resource) bool {
	return c.free || image.ACLs.Allows(c.Caller, op, what, c.b.settings.Security.AllowIfNone)
}

func (c caller) may(op kmsg.ACLOperation, what acl.Resource) bool {
	return c.mayIn(c.b.node.Image(), op, what)
}

// Sees and String make a caller a group's viewer.
func (c caller) Sees(image *metadata.Image, topic string) bool {
	return c.mayIn(image, opDescribe, aTopic(topic))
}

func (c caller) String() string { return c.Host + " " + c.Principal }

// need is may for what the caller has asked for. It logs one refusal a second.
func (c caller) need(op kmsg.ACLOperation, what acl.Resource) error {
	if c.may(op, what) {
		return nil
	}
	if now := time.Now().Unix(); c.b.lastDenial.Swap(now) != now {
		name := what.Name[:min(len(what.Name), 256)] // the caller chose it
		c.b.logger.Info("denied a request", "principal", c.Principal, "host", c.Host, "operation", op.String(), "kind", what.Kind.String(), "name", name)
	}
	return refusals[what.Kind]
}

// needTopic is need for a topic that may be named by its id. An unknown id is
// refused here, since the handler might know it a moment later.
func (c caller) needTopic(op kmsg.ACLOperation, ref topicRef) error {
	if ref.byID {
		topic, err := ref.in(c.b.node.Image())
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

// narrow takes from a set of operations those that the caller lacks. One that was not asked for is negative.
func (c caller) narrow(operations *int32, what acl.Resource) {
	for op := opRead; *operations > 0 && op <= kmsg.ACLOperationIdempotentWrite; op++ {
		if !c.may(op, what) {
			*operations &^= 1 << op
		}
	}
}

// sift takes the items that check refuses out of a request, and returns their answers.
func sift[T, A any](items *[]T, check func(T) error, refuse func(T, error) A) (answers []A) {
	*items = slices.DeleteFunc(*items, func(item T) bool {
		err := check(item)
		if err != nil {
			answers = append(answers, refuse(item, err))
		}
		return err != nil
	})
	return answers
}

func mapped[T, A any](items []T, convert func(T) A) []A {
	converted := make([]A, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

// amended edits the response of a request's second step, if it has one.
func amended[R kmsg.Response](wait wire.Wait, amend func(R)) wire.Wait {
	return func(ctx context.Context) wire.Reply {
		reply := wait(ctx)
		if response, ok := reply.Message.(R); ok {
			amend(response)
		}
		return reply
	}
}
