package differential

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/kafka/wire/wiretest"
	"github.com/kauri/kauri/interop/kafka"
)

// A step is one request, and what a broker made of it.
type step struct {
	label   string
	request kmsg.Request // nil for bytes that are none
	answer  answer
}

func (s step) String() string {
	if s.request == nil {
		return s.label
	}
	return fmt.Sprintf("%s (%s v%d)", s.label, kmsg.NameForKey(s.request.Key()), s.request.GetVersion())
}

// A script plays one scenario on one broker, and keeps the answers.
type script struct {
	t       *testing.T
	address string
	client  *wiretest.Client
	masks   masks
	steps   []step
}

func play(t *testing.T, address string, scenario func(*script)) []step {
	s := &script{t: t, address: address, client: wiretest.Dial(t, address), masks: masks{}}
	scenario(s)
	return s.steps
}

func isHangup(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) }

// receive returns nil if the broker closes the connection instead.
func (s *script) receive(from *wiretest.Client, request kmsg.Request) kmsg.Response {
	s.t.Helper()
	response, err := from.TryReceive(request)
	if isHangup(err) {
		if from == s.client {
			s.client = wiretest.Dial(s.t, s.address)
		}
		return nil
	}
	if err != nil {
		s.t.Fatalf("%v, with %v before it: %v", step{label: "a request to " + s.address, request: request}, s.steps[max(len(s.steps)-1, 0):], err)
	}
	return response
}

// quietly asks without making a step of it.
func (s *script) quietly(request kmsg.Request) kmsg.Response {
	s.t.Helper()
	s.client.Send(request)
	return s.receive(s.client, request)
}

func (s *script) note(label string, request kmsg.Request, response kmsg.Response) kmsg.Response {
	if response == nil {
		s.steps = append(s.steps, step{label, request, answer{connection: closed}})
		return request.ResponseKind()
	}
	s.steps = append(s.steps, step{label, request, s.masks.flatten(response)})
	return response
}

// ask is a step. What it changes in the metadata is in force when it returns.
func (s *script) ask(label string, request kmsg.Request) kmsg.Response {
	s.t.Helper()
	response := s.note(label, request, s.quietly(request))
	switch kmsg.Key(request.Key()) {
	case kmsg.CreateTopics, kmsg.DeleteTopics, kmsg.CreatePartitions, kmsg.AlterConfigs, kmsg.IncrementalAlterConfigs:
		if s.steps[len(s.steps)-1].answer.hasSuccess() {
			s.awaitQuiet()
		}
	}
	return response
}

// park sends a request on a connection of its own, and returns what awaits the answer.
func (s *script) park(label string, request kmsg.Request) func() kmsg.Response {
	client := wiretest.Dial(s.t, s.address)
	client.Send(request)
	return func() kmsg.Response { return s.note(label, request, s.receive(client, request)) }
}

// insist asks again while the answer has the code, as a client would.
func (s *script) insist(label string, request kmsg.Request, code *kerr.Error) kmsg.Response {
	s.t.Helper()
	var response kmsg.Response
	kafka.Await(s.t, label, func() bool {
		response = s.quietly(request)
		return !slices.Contains(masks{}.flatten(response).codes(), code.Message)
	})
	return s.note(label, request, response)
}

// await asks quietly until some field of the answer has the value.
func (s *script) await(request kmsg.Request, field, value string) {
	s.t.Helper()
	kafka.Await(s.t, field+" to be "+value, func() bool {
		return slices.Contains(masks{}.flatten(s.quietly(request)).values(field), value)
	})
}

// sendBytes is a step that tells only whether bytes get an answer.
func (s *script) sendBytes(label string, bytes []byte) {
	s.t.Helper()
	client := wiretest.Dial(s.t, s.address)
	client.SendBytes(bytes)
	check(s.t, client.SetReadDeadline(time.Now().Add(wiretest.Patience)))
	outcome := "answered"
	if _, err := client.Read(make([]byte, 1)); isHangup(err) {
		outcome = closed
	} else {
		check(s.t, err)
	}
	s.steps = append(s.steps, step{label: label, answer: answer{connection: outcome}})
}

const barrierTopic = "barrier"

// awaitQuiet waits for Kafka's broker to follow its controller. It applies changes in
// order, and shows each before it acts on it. So once a second change shows,
// everything before the first is in force.
func (s *script) awaitQuiet() {
	s.t.Helper()
	for range 2 {
		value := strconv.FormatInt(time.Now().UnixMicro(), 10)
		s.quietly(change(1, topicResource, barrierTopic, opSet, "delete.retention.ms="+value))
		s.await(describeConfigs(4, topicResource, barrierTopic, "delete.retention.ms"), "Value", strconv.Quote(value))
	}
}

func (s *script) create(name string, partitions int32, settings ...string) topic {
	s.t.Helper()
	made := s.quietly(createTopic(7, name, partitions, settings...)).(*kmsg.CreateTopicsResponse).Topics[0]
	check(s.t, kerr.ErrorForCode(made.ErrorCode))
	s.awaitQuiet()
	s.masks.alias("topic", made.TopicID)
	return topic{name, made.TopicID}
}

// needCoordinators has the internal topics made and loaded.
func (s *script) needCoordinators() {
	s.t.Helper()
	s.await(findCoordinator(3, ofGroup, "g"), "ErrorCode", noError)
	s.await(findCoordinator(3, ofTransaction, "t"), "ErrorCode", noError)
	// A first group also gets kauri's first sweep for empty ones out of the way.
	s.await(commit(8, outsider("g"), barrierTopic, 0), "ErrorCode", noError)
	s.await(describeTransactions("t"), "ErrorCode", kerr.TransactionalIDNotFound.Message)
	s.await(initProducer(4, nil, noProducer), "ErrorCode", noError)
}

var check = kafka.Check

// versions counts from low to high, inclusive.
func versions(low, high int16) (all []int16) {
	for v := low; v <= high; v++ {
		all = append(all, v)
	}
	return all
}

func with[T any](value T, edit func(T)) T {
	edit(value)
	return value
}

func named(prefix string, version int16) string { return fmt.Sprintf("%s-v%d", prefix, version) }
