package llm

import (
	"encoding/json"
	"strings"
	"unicode"

	"github.com/holdfast/holdfast/job"
)

// textRelay passes the text of one streamed answer on while it arrives, without its leading reasoning and without what it
// repeats of the text that the client already has. It relays nothing until it knows where the new text starts.
type textRelay struct {
	chat *Chat
	// onText is nil if nothing may be relayed.
	onText    func(text string)
	onPrelude func(extras json.RawMessage)
	// expectsClosingTag means that the model is known to start with reasoning that has no opening tag.
	expectsClosingTag bool

	content strings.Builder
	// hasStarted means that content has been relayed from startIndex to its end.
	hasStarted bool
	startIndex int
}

// addText adds the next part of the answer's content.
func (r *textRelay) addText(text string, decoder StreamDecoder) {
	if r.onText == nil || text == "" {
		return
	}
	previousLength := r.content.Len()
	r.content.WriteString(text)
	if r.hasStarted {
		r.onText(text)
		return
	}

	content := r.content.String()
	r.startIndex, r.hasStarted = r.findStart(content, previousLength)
	if !r.hasStarted {
		return
	}
	prelude, _ := encodeExtras([]Answer{{Extras: decoder.GetPrelude()}}) // The whole reply fails for the same cause.
	if prelude != nil && r.onPrelude != nil {
		r.onPrelude(prelude)
	}
	r.onText(content[r.startIndex:])
}

// findStart returns the index in content of its first new text. isKnown is false if later content may change that.
func (r *textRelay) findStart(content string, previousLength int) (startIndex int, isKnown bool) {
	answerIndex, isKnown := r.chat.findAnswerStart(content, previousLength, r.expectsClosingTag)
	if !isKnown {
		return 0, false
	}
	answer := content[answerIndex:]
	sentText := r.chat.sentText
	if sentText == "" {
		return answerIndex, true
	}

	if strings.Contains(sentText, strings.TrimLeftFunc(answer, unicode.IsSpace)) { // it may grow to the end of sentText
		return 0, false
	}
	repeatedLength, isContinuation := measureRepetition(sentText, answer)
	mayFindAnchor := repeatedLength == 0 && len(answer) < anchorWindowBytes
	return answerIndex + repeatedLength, isContinuation && !mayFindAnchor && repeatedLength < len(answer)
}

// finishText returns the whole text of an answer whose content is complete. That starts with the text that the client has.
func (r *textRelay) finishText(answer Answer) (text string, failure *job.Failure) {
	chat := r.chat
	if r.hasStarted {
		if !strings.HasPrefix(answer.Text, r.content.String()) {
			return "", NewBadReplyFailure("the reply's text differs from that of its stream")
		}
		return chat.sentText + answer.Text[r.startIndex:], nil
	}

	text = chat.removeReasoning(answer.Text)
	switch {
	case chat.sentText == "":
		return text, nil
	case chat.repairsToolCalls && len(answer.ToolCalls) > 0: // the client has the text that introduces the calls
		return chat.sentText, nil
	case answer.IsTruncated && strings.Contains(chat.sentText, strings.TrimSpace(text)): // it ends within the repetition
		return chat.sentText, nil
	}
	repeatedLength, isContinuation := measureRepetition(chat.sentText, text)
	if !isContinuation {
		return "", &job.Failure{Verdict: job.Retry, Message: "the model started its answer again instead of continuing it"}
	}
	return chat.sentText + text[repeatedLength:], nil
}
