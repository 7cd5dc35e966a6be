package mirror

// This file has what the node that carries out a command asks of all nodes, itself included. It travels
// like a [Request], but over the port between nodes. Fields may be added and never renamed.

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/kafka/tagged"
	"github.com/kauri/kauri/internal/kafka/wire"
)

const (
	// reportTime is for a node's answer from memory, and workTime for one that takes the source or the disks.
	reportTime, workTime = 5 * time.Second, time.Minute
	// agreementTime outlasts the removal of a dead follower from the ISR.
	agreementTime = 15 * time.Second
)

// A nodeRequest always gets the node's partitions and findings, and may ask for some work first.
type nodeRequest struct {
	// Index is that of the metadata which the node must have applied.
	Index uint64 `json:"index"`
	// WithoutCatalog leaves out the findings of the node's catalog passes.
	WithoutCatalog bool `json:"withoutCatalog,omitempty"`
	// FinalEnds, if set, has the node copy its groups' offsets for a promotion. It has the ends by topic and partition.
	FinalEnds map[string][]int64 `json:"finalEnds,omitempty"`
	// EndCopying has the node do [replica.Replica.EndCopying] for its partitions.
	EndCopying bool `json:"endCopying,omitempty"`
}

type nodeReport struct {
	Findings
	Partitions []Partition  `json:"partitions"`
	Groups     groupsCopied `json:"groups"`
	Ended      []endedCopy  `json:"ended"`
	// HighestProducerID is the highest that the node's logs, or the source's coordinators, have shown it.
	HighestProducerID int64 `json:"highestProducerID"`
	// Failure is why the work, or asking for it, has failed.
	Failure string `json:"failure,omitempty"`
}

// An endedCopy is a partition that is ready to take producers, unless it has a Failure.
type endedCopy struct {
	records.TopicPartition
	Producers []transactionalProducer `json:"producers"`
	Failure   string                  `json:"failure,omitempty"`
}

type transactionalProducer struct {
	ID              int64         `json:"id"`
	TransactionalID string        `json:"transactionalID"`
	Aborted         bool          `json:"aborted"`
	Silent          time.Duration `json:"silent"` // since its last batch was copied
}

// nodeReports are by node id.
type nodeReports map[int32]nodeReport

const (
	nodeRequestField tagged.Field[nodeRequest] = tagged.Mirror
	nodeReportField  tagged.Field[nodeReport]  = tagged.Mirror
)

// PeerVersion is the one version of DescribeCluster that nodes send each other.
const PeerVersion = 0

// askNodes asks all nodes that serve in an image, side by side.
func (s *Service) askNodes(ctx context.Context, image *metadata.Image, request nodeRequest) nodeReports {
	patience := reportTime
	if request.FinalEnds != nil || request.EndCopying {
		patience = workTime
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	request.Index = image.Index
	reports := nodeReports{}
	var asking sync.WaitGroup
	var merging sync.Mutex
	for _, node := range image.Brokers {
		if !image.Serves(node.ID) {
			continue
		}
		asking.Go(func() {
			report, err := s.askNode(ctx, node, request)
			if err != nil {
				report.Failure = fmt.Sprintf("node %d does not answer: %v", node.ID, err)
			}
			merging.Lock()
			defer merging.Unlock()
			reports[node.ID] = report
		})
	}
	asking.Wait()
	return reports
}

func (s *Service) askNode(ctx context.Context, node metadata.Broker, request nodeRequest) (nodeReport, error) {
	if node.ID == s.Self.ID {
		return s.report(ctx, request), nil
	}
	client, err := s.Peers.Dial(ctx, node)
	if err != nil {
		return nodeReport{}, err
	}
	defer client.Close()
	carrier := &kmsg.DescribeClusterRequest{Version: PeerVersion}
	nodeRequestField.Set(&carrier.UnknownTags, request)
	answer, err := client.Ask(ctx, carrier)
	if err != nil {
		return nodeReport{}, err
	}
	report := nodeReportField.Get(&answer.(*kmsg.DescribeClusterResponse).UnknownTags)
	if report == nil {
		return nodeReport{}, errors.New("its answer cannot be read")
	}
	return *report, nil
}

// AnswerPeer answers another node's request.
func (s *Service) AnswerPeer(call *wire.Call, carrier *kmsg.DescribeClusterRequest) *kmsg.DescribeClusterResponse {
	response := kmsg.NewPtrDescribeClusterResponse()
	if request := nodeRequestField.Get(&carrier.UnknownTags); request != nil {
		nodeReportField.Set(&response.UnknownTags, s.report(call.Context, *request))
	}
	return response
}

func (s *Service) report(ctx context.Context, request nodeRequest) (report nodeReport) {
	if s.Latest().Index < request.Index {
		s.AskController(ctx)
	}
	s.ApplyLatest()
	var err error
	switch {
	case s.Image().Index < request.Index:
		err = errors.New("it is behind the controller")
	case request.FinalEnds != nil:
		report.Groups, err = s.copyFinalOffsets(ctx, request.FinalEnds)
	case request.EndCopying:
		report.Partitions = s.Partitions() // before the markers move their ends
		report.Ended, report.HighestProducerID = s.endCopying(ctx)
	}
	if err != nil {
		report.Failure = fmt.Sprintf("node %d: %v", s.Self.ID, err)
	}
	if report.Findings = s.findings(!request.WithoutCatalog); report.Partitions == nil {
		report.Partitions = s.Partitions()
	}
	return report
}

func (s *Service) copyFinalOffsets(ctx context.Context, byTopic map[string][]int64) (groupsCopied, error) {
	r := s.run.Load()
	if r == nil {
		return groupsCopied{}, errors.New("it is not following the source")
	}
	ends := map[records.TopicPartition]int64{}
	for topic, all := range byTopic {
		for index, end := range all {
			ends[records.TopicPartition{Topic: topic, Index: int32(index)}] = end
		}
	}
	listing, err := r.source.listGroups(ctx)
	if err != nil {
		return groupsCopied{}, err
	}
	return r.groups.copy(ctx, listing.groups, ends)
}

func (s *Service) endCopying(ctx context.Context) (ended []endedCopy, highestProducerID int64) {
	ctx, cancel := context.WithTimeout(ctx, agreementTime)
	defer cancel()
	var names map[int64]string
	if learnt := s.transactionalIDs.Load(); learnt != nil {
		names = *learnt
	}
	var merging sync.Mutex
	var led []ledPartition
	for _, p := range s.led(s.Image()) {
		led = append(led, p)
	}
	began := time.Now()
	sideBySide(led, func(p ledPartition) {
		e := endedCopy{TopicPartition: p.TopicPartition}
		producers, err := p.replica.EndCopying(ctx)
		if err != nil {
			e.Failure = err.Error()
		}
		for _, producer := range producers {
			e.Producers = append(e.Producers, transactionalProducer{producer.ID, names[producer.ID], producer.Aborted, began.Sub(producer.LastSeen)})
		}
		merging.Lock()
		defer merging.Unlock()
		ended = append(ended, e)
	})
	for id := range names {
		s.Replicas.NoteProducerID(id)
	}
	return ended, s.Replicas.HighestProducerID()
}
