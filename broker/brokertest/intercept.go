package brokertest

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
)

// A decider is the function that a test gives to Intercept.
type decider = func(kmsg.Request) (kmsg.Response, error)

// ask runs decide on a goroutine of its own, and stops waiting when the process begins to close.
// So a decider that blocks, or that itself stops the broker, never holds up a Stop.
func (p *process) ask(decide decider, request kmsg.Request) (kmsg.Response, error) {
	shown, err := cloneRequest(request) // the decider may outlast the request's buffer
	if err != nil {
		return nil, err
	}
	nameTopics(shown, p.node.Load().Latest())

	var response kmsg.Response
	verdict, decided := errors.New("the test ended inside its interceptor"), make(chan struct{})
	go func() {
		defer close(decided)
		response, verdict = decide(shown)
	}()
	select {
	case <-decided:
		return response, verdict
	case <-p.alive.Done():
		return nil, errors.New("the broker stopped while the test held a request")
	}
}

func cloneRequest(request kmsg.Request) (kmsg.Request, error) {
	clone := kmsg.RequestForKey(request.Key())
	clone.SetVersion(request.GetVersion())
	return clone, clone.ReadFrom(request.AppendTo(nil))
}

// nameTopics fills in the names that the newer versions of Produce and Fetch replace with ids.
func nameTopics(request kmsg.Request, image *metadata.Image) {
	fill := func(name *string, id metadata.ID) {
		if topic := image.TopicByID(id); topic != nil {
			*name = topic.Name
		}
	}
	switch r := request.(type) {
	case *kmsg.ProduceRequest:
		for i := range r.Topics {
			fill(&r.Topics[i].Topic, r.Topics[i].TopicID)
		}
	case *kmsg.FetchRequest:
		for i := range r.Topics {
			fill(&r.Topics[i].Topic, r.Topics[i].TopicID)
		}
		for i := range r.ForgottenTopics {
			fill(&r.ForgottenTopics[i].Topic, r.ForgottenTopics[i].TopicID)
		}
	}
}
