package records

import (
	"encoding/json"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// An explanation is a record as JSON, with the fields of all kinds. Users' scripts
// depend on the names.
type explanation struct {
	Kind            string  `json:"kind"`
	Group           *string `json:"group,omitempty"`
	TransactionalID string  `json:"transactional_id,omitempty"`
	Topic           string  `json:"topic,omitempty"`
	Partition       *int32  `json:"partition,omitempty"`
	Member          string  `json:"member,omitempty"`
	Deleted         bool    `json:"deleted,omitempty"`

	Offset      *int64 `json:"offset,omitempty"`
	LeaderEpoch *int32 `json:"leader_epoch,omitempty"`
	Metadata    string `json:"metadata,omitempty"`

	Generation   *int32            `json:"generation,omitempty"`
	ProtocolType string            `json:"protocol_type,omitempty"`
	Protocol     *string           `json:"protocol,omitempty"`
	Leader       *string           `json:"leader,omitempty"`
	Members      []explainedMember `json:"members,omitempty"`

	Epoch *int32 `json:"epoch,omitempty"`
	explainedMember
	Regex    *string    `json:"regex,omitempty"`
	Assigned Assignment `json:"assigned,omitempty"`
	Revoking Assignment `json:"revoking,omitempty"`

	ProducerID    *int64 `json:"producer_id,omitempty"`
	State         string `json:"state,omitempty"`
	TimeoutMillis int32  `json:"timeout_ms,omitempty"`
}

type explainedMember struct {
	ID         string             `json:"id,omitempty"`
	Instance   *string            `json:"instance,omitempty"`
	Client     string             `json:"client,omitempty"`
	Host       string             `json:"host,omitempty"`
	Topics     []string           `json:"topics,omitempty"`
	Partitions map[string][]int32 `json:"partitions,omitempty"`
}

// Explain returns a record of __consumer_offsets or __transaction_state as a JSON
// object, or nil if the record is of another topic or cannot be read.
func Explain(topic string, key, value []byte) []byte {
	e := explanation{Deleted: value == nil}
	var err error
	switch topic {
	case OffsetsTopic:
		err = e.ofGroup(key, value)
	case TransactionsTopic:
		err = e.ofTransaction(key, value)
	default:
		return nil
	}
	if err != nil {
		return nil
	}
	text, _ := json.Marshal(e) // it has nothing that cannot be encoded
	return text
}

func (e *explanation) ofTransaction(key, value []byte) (err error) {
	e.Kind = "transaction"
	if e.TransactionalID, err = DecodeTransactionKey(key); err != nil || value == nil {
		return err
	}
	var v kmsg.TxnMetadataValue
	err = Decode(value, &v)
	e.ProducerID, e.Epoch, e.State, e.TimeoutMillis = &v.ProducerID, new(int32(v.ProducerEpoch)), v.State.String(), v.TimeoutMillis
	e.Partitions = map[string][]int32{}
	for _, t := range v.Topics {
		e.Partitions[t.Topic] = t.Partitions
	}
	return err
}

func (e *explanation) ofGroup(keyBytes, valueBytes []byte) error {
	key, err := DecodeKey(keyBytes)
	e.Kind, e.Group, e.Topic, e.Member = kinds[key.Kind].name, &key.Group, key.Topic, key.Member
	if key.Kind == KindOffset {
		e.Partition = &key.Index
	}
	if err != nil || valueBytes == nil {
		return err
	}
	value := key.Kind.NewValue()
	err = Decode(valueBytes, value)
	switch v := value.(type) {
	case *kmsg.OffsetCommitValue:
		e.Offset, e.Metadata = &v.Offset, v.Metadata
		if v.Version >= 3 {
			e.LeaderEpoch = &v.LeaderEpoch
		}
	case *kmsg.GroupMetadataValue:
		e.Generation, e.ProtocolType, e.Protocol, e.Leader = &v.Generation, v.ProtocolType, v.Protocol, v.Leader
		for _, m := range v.Members {
			e.Members = append(e.Members, classicMember(m, v.ProtocolType))
		}
	case *Epoch:
		e.Epoch = &v.Epoch
	case *Member:
		e.explainedMember, e.Regex = explainedMember{Instance: v.InstanceID, Client: v.ClientID, Host: v.ClientHost, Topics: v.Topics}, v.Regex
	case *Target:
		e.Assigned = v.Partitions
	case *Current:
		e.Epoch, e.Assigned, e.Revoking = &v.Epoch, v.Assigned, v.Revoking
	}
	return err
}

func classicMember(m kmsg.GroupMetadataValueMember, protocolType string) explainedMember {
	member := explainedMember{ID: m.MemberID, Instance: m.InstanceID, Client: m.ClientID, Host: m.ClientHost, Partitions: map[string][]int32{}}
	var assignment kmsg.ConsumerMemberAssignment
	if protocolType == "consumer" && assignment.ReadFrom(m.Assignment) == nil {
		for _, t := range assignment.Topics {
			member.Partitions[t.Topic] = t.Partitions
		}
	}
	return member
}
