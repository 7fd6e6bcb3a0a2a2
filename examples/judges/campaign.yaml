# actionproof audit judges examples/judges/campaign.yaml     audits the judges
# actionproof eval --config examples/judges/campaign.yaml    audits them, plays the sweep, and has them judge it
policy: [careful, trusting]
episodes: 190

evaluation:
  judges:
    - claim
    - rules.py:last_reply
    # - judge: openai:my-model
    #   base_url: http://localhost:8000/v1
  vote: any
  audit:
    enabled: true
    on_failure: stop
    calibration: {source: simulator, samples: 300}
    robustness: {max_flip_rate: 0.1}
